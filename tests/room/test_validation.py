import os
from pathlib import Path
from statistics import median

import pytest

from quarkstream.dataflow import load_machine
from quarkstream.dataflow.parameters import unmarked
from quarkstream.room.validation.fit import held_out
from quarkstream.room.validation.measured import h200_comparisons
from quarkstream.room.validation.published import PREDICTION, published_rows
from quarkstream.room.validation.tables import all_tables, timings_table
from quarkstream.room.validation.timings import KINDS, is_for_fitting
from quarkstream.room.validation.training import published_runs, sunway_account

PAGE = (Path(__file__).parents[2] / "docs" / "validation.md").read_text(encoding="utf-8")
# Five rows of each kind, drawn at random from the H200's held-out half of github.com/ai-dynamo/aiconfigurator
# (NVIDIA, Apache-2.0). Each ends with its microseconds.
HELD_OUT = {
    "BF16 GEMM": (
        "gemm_dtype m n k",
        ("bfloat16", 32, 1024, 2560, 6.1),
        ("bfloat16", 5, 512, 65536, 22.7),
        ("bfloat16", 2560, 51200, 1024, 370.2),
        ("bfloat16", 49, 3584, 3584, 11.2),
        ("bfloat16", 1024, 64, 1536, 5.4),
    ),
    "FP8 GEMM": (
        "gemm_dtype m n k",
        ("fp8", 32, 1024, 2560, 14.4),
        ("fp8", 4, 512, 65536, 23.3),
        ("fp8", 2560, 51200, 1024, 237.7),
        ("fp8", 65, 3584, 3584, 17.2),
        ("fp8", 1280, 64, 1536, 16.4),
    ),
    "Prefill attention": (
        "batch_size isl num_heads num_key_value_heads head_dim beam_width step",
        (2, 1024, 16, 8, 128, 1, 0, 50.5),
        (8, 1, 16, 1, 128, 1, 0, 11.1),
        (8, 256, 64, 8, 128, 1, 0, 78.2),
        (64, 64, 32, 1, 128, 1, 0, 69.2),
        (1, 512, 8, 4, 128, 1, 0, 20.3),
    ),
    "Decode attention": (
        "batch_size isl num_heads num_key_value_heads head_dim beam_width step",
        (1024, 1, 16, 1, 128, 1, 63, 39.4),
        (4, 1, 12, 1, 128, 1, 1, 11.2),
        (512, 1, 64, 2, 128, 1, 15, 60.0),
        (32, 1, 24, 2, 128, 1, 127, 12.0),
        (8, 1, 8, 1, 128, 1, 127, 11.3),
    ),
    "MLA decode": (
        "mla_dtype num_heads batch_size isl tp_size step",
        ("bfloat16", 4, 32, 1, 32, 16383, 152.3),
        ("bfloat16", 64, 64, 1, 2, 63, 17.4),
        ("bfloat16", 1, 1, 1, 128, 2047, 15.5),
        ("bfloat16", 8, 8, 1, 16, 131071, 287.5),
        ("bfloat16", 128, 128, 1, 1, 8191, 484.7),
    ),
    "Experts": (
        "kernel_source moe_dtype num_tokens hidden_size inter_size topk num_experts"
        " moe_tp_size moe_ep_size distribution",
        ("moe_torch_flow_cutlass", "bfloat16", 320, 6144, 2048, 8, 256, 8, 4, "power_law_1.01", 209.1),
        ("moe_torch_flow_cutlass", "bfloat16", 384, 7168, 2048, 8, 256, 16, 4, "balanced", 164.7),
        ("moe_torch_flow_cutlass", "bfloat16", 512, 6144, 16384, 2, 8, 2, 8, "balanced", 117.0),
        ("moe_torch_flow_cutlass", "bfloat16", 16, 7168, 2048, 8, 256, 2, 1, "power_law_1.01", 1060.1),
        ("moe_torch_flow_cutlass", "bfloat16", 80, 6144, 2048, 8, 256, 1, 16, "power_law_1.2", 309.3),
    ),
    "Allreduce on 8": (
        "op_name num_gpus message_size",
        ("all_reduce", 8, 134217728, 1055.8),
        ("all_reduce", 8, 134217728, 1054.9),
        ("all_reduce", 8, 33554432, 321.1),
        ("all_reduce", 8, 1024, 15.8),
        ("all_reduce", 8, 16777216, 197.8),
    ),
}


@pytest.fixture(scope="module")
def rows():
    return published_rows()


def test_the_h200_predicts_timings_that_its_fit_never_saw():
    h200, errors = load_machine("h200"), []
    for kind in KINDS[: len(HELD_OUT)]:
        columns, *entries = HELD_OUT[kind.name]
        for *values, microseconds in entries:
            row = dict(zip(columns.split(), values))
            assert not is_for_fitting(row)
            errors.append(abs(1e6 * kind.predict(h200, row) / microseconds - 1))
    assert median(errors) < 0.1


def test_other_cards_differ_only_in_their_data_sheets():
    h200 = load_machine("h200")
    for name in ("a100", "a100-80gb", "h100", "b200"):
        assert load_machine(name).table["sustained"] == h200.table["sustained"]


def test_an_a100_walks_a_latent_sequence_on_one_multiprocessor():
    """So a batch that leaves some of them idle takes about as long as one sequence. Hopper spreads it over all."""
    (latent,) = (kind for kind in KINDS if kind.name == "MLA decode")

    def growth(card):
        row = {"mla_dtype": "bfloat16", "num_heads": 64, "isl": 1, "step": 131071}
        one, many = (latent.predict(load_machine(card), row | {"batch_size": size}) for size in (1, 16))
        return many / one

    assert growth("a100-80gb") < 1.2 and growth("h200") > 8


def test_decode_steps_on_our_own_h200_are_predicted():
    assert median(abs(each.error) for each in h200_comparisons()["decode"]) < 0.1


def test_published_figures_that_set_no_parameter_are_predicted(rows):
    assert all(abs(row.error) < 0.15 for row in rows if row.kind == PREDICTION)


def test_the_published_runs_on_a100s_are_predicted():
    runs = [run for run in published_runs() if run.job.machine.name == "a100-80gb"]
    assert [run.predicted for run in runs] == pytest.approx([run.published for run in runs], rel=0.15)
    assert len(runs) == 8


def test_the_docs_hold_the_commands_tables(rows):
    for table in all_tables(rows, h200_comparisons(), published_runs(), sunway_account()):
        assert table in PAGE, "paste the output of `quarkstream validation` into docs/validation.md"


@pytest.mark.slow
@pytest.mark.skipif("AICONFIGURATOR" not in os.environ, reason="needs a checkout of ai-dynamo/aiconfigurator")
def test_the_docs_and_the_machine_files_hold_the_errors_on_all_timings():
    scores, errors = held_out(Path(os.environ["AICONFIGURATOR"]))
    assert timings_table(scores) in PAGE
    assert all(s.median_error <= 0.1 for s in scores if s.card == "h200" and s.kind in HELD_OUT)
    for card, ends in errors.items():
        assert {kind: unmarked(load_machine(card).table["errors"][kind])[0] for kind in ends} == ends


def test_the_measurement_runs_at_a_tiny_size():
    pytest.importorskip("torch")
    from quarkstream.bench.cases import dense
    from quarkstream.room.models import model

    sizes = 2, 64, 96, 4, 2, 100
    (step,), same = dense.time_decode(dense.Model(*sizes), [(3, 8)], "cpu"), model.dense("tiny", *sizes)
    assert step.bytes == 2 * (same.weights() + 3 * same.cache_size(8))
    assert dense.time_gemm(8, 16, 32, "cpu", 4096).flops == 2 * 8 * 16 * 32
