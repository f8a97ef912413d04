import json

import pytest

from quarkstream.dataflow.machine import machine_path

QWEN = {"model_type": "qwen2", "num_hidden_layers": 28, "hidden_size": 3584, "intermediate_size": 18944}
QWEN |= {"num_attention_heads": 28, "num_key_value_heads": 4, "vocab_size": 152064}
OWN = """version = 1
[roofline]
teraflops = { fp32 = 10, bf16 = 100 }
gigabytes = 32
gigabytes_per_second = 1000
[network]
"""
TORUS = "torus = [4, 4]\ncable_link_gigabytes_per_second = 100\ncable_microseconds = 1\n"
TREE = "tier_chips = [4, 16, 64]\ntier_links = [1, 4, 2]\ntier_microseconds = [1, 2, 3]\n"
TREE += "tier_link_gigabytes_per_second = [10, 10, 10]\n"


@pytest.fixture
def simulate(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(QWEN), encoding="utf-8-sig")

    def run(line, network=None, fails=False):
        if network:
            (tmp_path / "own.toml").write_text(OWN + network)
        return cli("simulate", *line.split(), fails=fails)

    return run


@pytest.mark.parametrize(
    "line",
    [
        "maia200 gemm --m 100 --n 200 --k 300 --dtype mxfp4 --check",
        "h200 gemm --m 512 --n 512 --k 512",
        "sunway collective --op reducescatter --chips 300 --bytes 100000",
        "maia200 collective --op allgather --chips 8 --bytes 65536 --loss 0.01 --fail-link port",
        "maia200 collective --op dispatch --chips 6144 --bytes 7340032",
        "a100 llm --config . --batch 4 --tp 2",
        "maia200 scaling --dims 32,32,32,64 --chips 1,8,96 --work hop",
    ],
)
def test_every_workload_gives_a_table_json_a_plot_and_a_trace(simulate, tmp_path, line):
    result = simulate(f"{line} --json --plot plot.svg --trace trace.json")
    assert result["seconds"] > 0 and result["simulated"] and result["cost"]["watts"] >= 300
    assert result["cycles"] == {"m": 2e9, "s": 2.25e9}.get(line[0], 0) * result["seconds"] or line[0] in "ah"
    assert result["bound"] in simulate(line)
    assert "simulated" in (tmp_path / "plot.svg").read_text()
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("maia200 gemm --dtype fp64", "no fp64 arithmetic"),
        ("sunway gemm --m 200000 --n 200000 --k 8 --dtype fp64", "has 96 GB"),
        ("sunway gemm --m 0", "positive"),
        ("h200 gemm --m 8 --n 8 --k 8 --check", "only a roofline"),
        ("maia200 collective --chips 6145", "1 to 6,144 chips"),
        ("maia200 collective --op broadcast", "must be one of"),
        ("maia200 collective --chips 7 --algorithm hierarchical", "7 chips"),
        ("maia200 collective --bytes 300000000000", "has 216 GB"),
        ("maia200 collective --bytes 10000000000 --packets", "flow level"),
        ("sunway collective --fail-link port", "cut chips off"),
        ("sunway collective --network wifi", "it has ethernet"),
        ("tecorigin collective --chips 2", "joins 1 to 1 chips"),
        ("a100 llm --config config.json --batch 64 --context 16384", "largest batch that fits is 25"),
        ("a100 llm --config config.json --ep 2", "dense"),
        ("a100 llm --config missing.json", "missing.json"),
        ("sunway gemm --plot roof.jpg", "roof.jpg: --plot must end in"),
        ("sunway gemm --trace .", "not a file to write"),
        ("sunway scaling --dims 8,8,8,7", "even extents"),
    ],
)
def test_a_job_that_cannot_run_says_why(simulate, line, cause):
    assert cause in simulate(line, fails=True)


def test_a_users_tapered_tree(simulate):
    result = simulate("own.toml collective --op alltoall --chips 64 --bytes 1000000000 --json", TREE)
    assert result["seconds"] == pytest.approx(16 * 0.75e9 / 20e9, rel=1e-3)
    assert result["bound"] == "bandwidth of tier-2 uplinks" and result["right_on_real_data"]


def test_a_users_torus_at_both_levels(simulate):
    result = simulate("own.toml collective --op allgather --chips 16 --bytes 1048576 --packets --json", TORUS)
    assert result["right_on_real_data"]
    assert result["seconds"] == pytest.approx(result["flow_level_seconds"], rel=0.15)


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (TREE.replace("[1, 4, 2]", "[1, 4]"), "one entry for each tier"),
        (TREE.replace("16, 64", "10, 64"), "multiple"),
        (TREE + TORUS, "whole trays"),
        (TORUS.replace("torus = [4, 4]", "cables = [[0, 1, 1], [2, 3, 1]]"), "must connect"),
        ("torus = [4, 4]", "cable_microseconds"),
        ("links = 3", "no key 'links'"),
    ],
)
def test_a_bad_network_names_its_fault(simulate, network, cause):
    assert cause in simulate("own.toml collective", network, fails=True)


def test_a_changed_copy_changes_the_answer(simulate, tmp_path):
    text = machine_path("maia200").read_text()
    (tmp_path / "ten.toml").write_text(text.replace("columns = { published = 9 }", "columns = 10"))
    nine, ten = (simulate(f"{name} gemm --m 11520 --n 11520 --k 8192 --json") for name in ("maia200", "ten.toml"))
    assert nine["seconds"] / ten["seconds"] == pytest.approx(10 / 9, rel=0.01)
