from pathlib import Path

import pytest

from quarkstream.room.models.model import Model
from quarkstream.room.validation.measured import h200_comparisons
from quarkstream.room.validation.published import published_rows
from quarkstream.room.validation.tables import all_tables


@pytest.fixture(scope="module")
def rows():
    return published_rows()


def test_errors_are_within_5_percent_or_the_figure_is_shown_wrong(rows):
    for row in rows:
        assert (abs(row.error) > 0.05) == row.impossible, row


def test_the_docs_hold_the_commands_tables(rows):
    page = (Path(__file__).parents[2] / "docs" / "validation.md").read_text(encoding="utf-8")
    for table in all_tables(rows, h200_comparisons()):
        assert table in page, "paste the output of `quarkstream validation` into docs/validation.md"


def test_the_measurement_runs_at_a_tiny_size():
    pytest.importorskip("torch")
    from quarkstream.bench.cases import dense

    model = Model("tiny", 2, 64, 96, 4, 2, 16, 100)
    (step,) = dense.time_decode(model, [(3, 8)], "cpu")
    assert step.bytes == 2 * (model.weights() + 3 * model.cache_size(8))
    assert dense.time_gemm(8, 16, 32, "cpu", 4096).flops == 2 * 8 * 16 * 32
