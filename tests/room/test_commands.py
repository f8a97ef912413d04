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
        ("a100 serve --config . --prompt many", "lengths are"),
        ("a100 serve --config . --rate 0", "rate must be positive"),
        ("a100 serve --config . --between-tokens-ms 0.01", "no layout of up to 64"),
        ("a100 train --config . --chips 1", "does not fit"),
        ("a100 train --config . --pp 3", "must divide the 8 chips"),
        ("a100 train --config . --shard half", "none, optimiser, all"),
        ("a100 train --config . --dtype fp8", "cannot train in fp8"),
        ("a100 gemm --set memory", "a setting is"),
        ("a100 gemm --set network.speed=3", "no key 'speed'"),
        ("maia200 gemm --set chip.rows=1,2 --set chip.columns=9,10", "one parameter can be swept"),
        ("maia200 gemm --set dma.line_cycles=-1", "dma.line_cycles must be"),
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


def test_a_changed_copy_and_a_setting_change_the_answer_alike(simulate, tmp_path):
    text = machine_path("maia200").read_text()
    (tmp_path / "ten.toml").write_text(text.replace("columns = { published = 9 }", "columns = 10"))
    product = "gemm --m 5760 --n 5760 --k 8192 --no-range --json"
    nine, ten = (point["seconds"] for point in simulate(f"maia200 {product} --set chip.columns=9,10")["sweep"])
    assert nine / ten == pytest.approx(10 / 9, rel=0.02)
    assert simulate(f"ten.toml {product}")["seconds"] == ten


@pytest.mark.parametrize(
    "line",
    [
        "h200 llm --config . --tp 2",
        "h200 collective",
        "a100 train --config . --chips 16 --trace trace.json",
        "h100 serve --config . --rate 5 --requests 50 --plot plot.svg",
        "tecorigin gemm",
        "sunway dma",
        "maia200 rma",
        "maia200 scaling --dims 16,16,16,16 --chips 4 --work hop",
    ],
)
def test_every_answer_lies_in_its_range(simulate, line):
    result = simulate(f"{line} --json")
    least, most = result["range"]["seconds"]
    assert least <= result["seconds"] <= most < 8 * least and (least < most or "dma" in line)
    assert "range" in simulate(line)


def test_a_sweep_has_a_plot_and_leaves_out_what_does_not_fit(simulate, tmp_path):
    line = "h200 llm --config . --set cost.price_per_hour=3.6 --set roofline.gigabytes=10..160:5"
    result = simulate(f"{line} --plot sweep.svg --json")
    assert [point["value"] for point in result["sweep"]] == [20, 40, 80, 160] and "not fit" in result["refused"]["10"]
    assert result["sweep"][0]["cost"]["price"] == pytest.approx(result["sweep"][0]["seconds"] / 1000)
    assert "roofline.gigabytes" in (tmp_path / "sweep.svg").read_text() and "Left out 10" in simulate(line)


def test_a_setting_applies_to_the_chosen_network(simulate):
    line = "sunway collective --network ethernet --no-range --json"
    faster = simulate(f"{line} --set network.tier_link_gigabytes_per_second=[5,5]")
    assert faster["seconds"] < simulate(line)["seconds"] / 3


def test_sensitivities_name_the_limit(simulate):
    for rows, limit in ((1, "roofline.gigabytes_per_second"), (8192, "roofline.teraflops.fp16")):
        assert simulate(f"tecorigin gemm --m {rows} --sensitivity --json")["sensitivity"] == {limit: pytest.approx(1)}


def test_a_million_tokens_cost_their_prompts_too(simulate):
    result = simulate("h200 llm --config . --batch 8 --prompt 2000 --output 10 --json")
    seconds = 1e5 * result["time_to_first_token"] + 1e6 / 8 * result["time_per_token"]
    assert result["cost_of_a_million_tokens"]["joules"] == pytest.approx(700 * seconds)


def test_a_card_needs_only_its_data_sheet(simulate, tmp_path):
    (tmp_path / "card.toml").write_text(OWN.replace("[roofline]", 'like = "h200"\n[roofline]\nclock_ghz = 1'))
    assert 0.7 < simulate("card.toml gemm --json")["share_of_peak"] < 0.8
    (tmp_path / "card.toml").write_text(OWN.replace("[roofline]", 'like = "sunway"\n[roofline]'))
    assert "like must name" in simulate("card.toml gemm", fails=True)


def test_a_measured_bandwidth_and_kernel_time_set_a_cards_pace(simulate):
    sustained = "[sustained]\nshare_of_peak = 0.5\ngigabytes_per_second = 500\nkernel_microseconds = 3"
    result = simulate("own.toml gemm --m 1 --json", TREE + sustained)
    assert result["seconds"] == pytest.approx(3e-6 + result["least_bytes"] / 500e9)
