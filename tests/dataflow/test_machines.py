"""Machine files, and the commands that read them."""

import json
import math
import re
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from quarkstream import InputError, QuarkstreamError
from quarkstream.dataflow import load_machine, probes
from quarkstream.dataflow.machine import built_in_machines, machine_path
from quarkstream.dataflow.parameters import MARKS

TEXTS = {name: machine_path(name).read_text() for name in ("sunway", "maia200")}


@pytest.mark.parametrize("name", built_in_machines())
def test_every_parameter_is_marked(name):
    def is_marked(entry):
        return isinstance(entry, dict) and (set(entry) <= set(MARKS) or all(map(is_marked, entry.values())))

    assert all(is_marked(section) for section in load_machine(name).table.values() if isinstance(section, dict))


def test_peaks_follow_from_the_parts():
    sunway, maia = load_machine("sunway"), load_machine("maia200")
    peaks = [sunway.peak("fp64"), sunway.peak("fp16"), maia.peak("bf16"), maia.peak("fp8_e5m2"), maia.peak("fp32") / 36]
    assert peaks == pytest.approx([13.8e12, 55.3e12, 1180e12, 4719e12, 1.54e12], rel=0.003)
    with pytest.raises(InputError, match="no fp64"):
        maia.peak("fp64")


def test_a_copy_can_be_changed_and_saved_on_windows(tmp_path, cli):
    path = tmp_path / "ma machine é.toml"
    described = cli("simulate", "sunway", "describe", "--copy", path, "--json")
    assert described["parameters"]["chip.clock_ghz"] == {"value": 2.25, "mark": "published"}
    assert "exists" in cli("simulate", "sunway", "describe", "--copy", path, fails=True)
    path.write_text(path.read_text().replace("{ published = 51.2 }", "25.6"), encoding="utf-8-sig", newline="\r\n")
    full, half = (cli("simulate", name, "dma", "--bytes", 65536, "--cores", 64, "--json") for name in ("sunway", path))
    assert half["cycles"] == pytest.approx(2 * full["cycles"], rel=0.01) and half["bound"] == "memory"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "version = 1"),
        ("clock_ghz", "clock", "has no key 'clock'"),
        ("[dma]", "[dmaa]", "unknown section"),
        ("2.25 }", "-1 }", "chip.clock_ghz must be a number"),
        ("2.25 }", "nan }", "chip.clock_ghz must be a number"),
        ("2.25 }", "2,25 }", "line 8"),
        ("{ published = 2.25 }", "{ guessed = 2.25 }", "chip.clock_ghz"),
        ("rows = { published = 8 }", "rows = 8000", "limit is 4096"),
        ("rows = { published = 8 }", "", "lacks rows"),
        ("cache_bytes = { assumed = 0 }", "cache_bytes = 1000", "one of"),
        ("fp16 = 64", "half = 64", "unknown type 'half'"),
    ],
)
def test_mistakes_are_named(tmp_path, old, new, message):
    path = tmp_path / "mine.toml"
    path.write_text(TEXTS["sunway"].replace(old, new, 1))
    with pytest.raises(InputError, match=rf"mine\.toml: .*{re.escape(message)}"):
        load_machine(path)


VALUES = st.one_of(
    st.sampled_from(["0", "1", "3", "64", "4096", "1e-9", "1e12", "274877906944", "inf", "true", "[]", "{}", '"x"']),
    st.integers().map(str),
    st.floats().map(repr),
)


@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), database=None)
@given(st.sampled_from(list(TEXTS)), st.lists(st.tuples(st.integers(0, 70), VALUES), max_size=2), st.binary(max_size=1))
@example("sunway", [], b"\xff")
def test_any_file_gives_times_or_a_clear_error(tmp_path, name, edits, noise):
    lines = [line for line in TEXTS[name].splitlines() if line and not line.startswith("#")]
    for number, value in edits:
        key, equals, _ = lines[number % len(lines)].partition("=")
        lines[number % len(lines)] = f"{key}= {value}" if equals else ""
    path = tmp_path / "fuzzed.toml"
    path.write_bytes("\n".join(lines).encode() + noise)
    try:
        machine = load_machine(path)
        for probe in (
            probes.dma(machine, "get", 256, 2, 4),
            probes.dma(machine, "put", 256, 2, 4),
            probes.rma(machine, 64),
        ):
            assert 0 <= probe.cycles < math.inf and probe.run.bottleneck
    except QuarkstreamError as error:
        assert "fuzzed.toml" in str(error) or str(error).startswith(("--", "overflow"))


def test_workloads_print_their_keys(tmp_path, cli):
    put = cli("simulate", "sunway", "dma", "--op", "put", "--bytes", 128, "--cores", 64, "--offset", 4, "--json")
    assert put["cycles"] == pytest.approx(6764, rel=0.05) and put["seconds"] == pytest.approx(put["cycles"] / 2.25e9)
    stream = cli("simulate", "sunway", "rma", "--bytes", 8, "--window", 1, "--trace", tmp_path / "t.json", "--json")
    assert stream["cycles"] == pytest.approx(114, rel=0.01) and stream["bound"] == "latency"
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sunwya dma", "unknown machine 'sunwya'"),
        ("sunway dma --bytes 6", "--bytes must be a multiple of 4"),
        ("sunway dma --bytes 400000", "fits a scratchpad"),
        ("sunway dma --cores 385", "--cores"),
        ("sunway dma --offset 2", "--offset"),
        ("sunway dma --op copy", "--op"),
        ("sunway rma --window 0", "--window"),
        ("sunway rma --peer 64", "--peer"),
        ("sunway hop --dims 4,4,4", "--dims"),
        ("sunway hop --dims 128,128,128,256", "sunway has 96 GB"),
        ("sunway hop --columns 400", "more than half a scratchpad"),
        ("maia200 hop --precision 64", "needs fp64"),
        ("maia200 hop --dims 4,4,4,4 --export nowhere", "athread C is for"),
    ],
)
def test_bad_options_get_one_line(cli, arguments, message):
    assert message in cli("simulate", *arguments.split(), fails=True)


def test_a_small_query_loads_nothing_heavy():
    script = (
        "from quarkstream.dataflow import probes; import sys; probes.dma('sunway', 'get', 64, 64); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    assert not {"numba", "ml_dtypes", "matplotlib"} & set(loaded)
