"""Users' text stays text."""

import pytest

from quarkstream import progress
from quarkstream.cli.output import print_table, progress_bars

TEXTS = ["run:b:1", "[red]a[/red]", "[/]", "x\\[b]", "{task.id}", "a\\"]


@pytest.mark.parametrize("text", TEXTS)
def test_tables_and_bars(capsys, monkeypatch, text):
    print_table([f"of {text}"], [[f"in {text}"]])
    assert capsys.readouterr().out.count(text) == 2
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with progress_bars():
        progress.report(text, 0.5)
    assert text in capsys.readouterr().err
