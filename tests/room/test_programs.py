"""Collectives and a mixture of experts as programs over many chips."""

import ml_dtypes
import numpy as np
import pytest

from quarkstream import InputError
from quarkstream.dataflow import Conditions, Race, Tally, load_machine
from quarkstream.dataflow.machine import machine_from_table
from quarkstream.dataflow.network.schedules import ALGORITHMS, OPERATIONS
from quarkstream.room.programs.collectives import run_collective
from quarkstream.room.programs.experts import run_experts

CHIPS = ["sunway", "maia200"]


def given_and_expected(operation, chips, length, dtype=np.float32):
    values = np.random.default_rng(0).integers(-9, 9, (chips, chips, length)).astype(dtype)
    return {
        "allgather": (values[0], np.stack([values[0]] * chips)),
        "reducescatter": (values, values.sum(0)),
        "allreduce": (values[:, 1:], np.stack([values[:, 1:].sum(0)] * chips)),
        "alltoall": (values, values.swapaxes(0, 1)),
    }[operation]


@pytest.mark.parametrize("name", CHIPS)
@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_collectives_give_numpys_values(name, operation, algorithm):
    for chips, length, dtype in ((12, 3, np.float16), (4, 7001, np.float64), (6, 1500, np.float32)):
        given, expected = given_and_expected(operation, chips, length, dtype)
        assert np.array_equal(run_collective(name, operation, given, algorithm).result, expected)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_one_chip_keeps_its_values(operation):
    values = np.arange(5.0).reshape(1, 1, 5)
    found = run_collective("maia200", operation, values)
    assert found.result.ravel().tolist() == values.ravel().tolist()


@pytest.mark.parametrize("name", CHIPS)
@pytest.mark.parametrize("length", [128, 2**16])
def test_an_allgather_agrees_with_the_flow_level_and_a_reduction_pays_for_its_sums(name, length):
    gather, scatter = (run_collective(name, op, given_and_expected(op, 8, length)[0]) for op in OPERATIONS[:2])
    assert gather.seconds == pytest.approx(gather.plan.seconds, rel=0.1)
    assert gather.seconds < scatter.seconds < 1.6 * gather.seconds


def test_all_chips_get_the_same_bits_in_spite_of_losses():
    values = np.random.default_rng(0).normal(size=(8, 100)).astype(np.float32)
    found = run_collective("maia200", "allreduce", values, conditions=Conditions(loss=0.2, failed_link="port"))
    assert found.run.network.resent and (found.result == found.result[0]).all()
    np.testing.assert_allclose(found.result[0], values.sum(0), atol=1e-5)


def test_slow_memory_slows_a_collective():
    table = load_machine("maia200").table
    slow = machine_from_table(table | {"memory": table["memory"] | {"gigabytes_per_second": 50}}, "slow")
    found = run_collective(slow, "allgather", np.ones((4, 2**16), np.float32))
    assert found.run.bound == "memory" and found.seconds > 6 * 2**18 / 50e9


def test_collectives_are_checked_for_races(monkeypatch):
    monkeypatch.setattr(Tally, "all_so_far", lambda tally: tally._semaphore >= tally._queued - 1)
    with pytest.raises(Race):
        run_collective("maia200", "allreduce", np.ones((4, 64), np.float32))


def layer(chips, experts, dtype):
    rng = np.random.default_rng(1)
    tokens, weights = rng.normal(size=(chips, 9, 2100)).astype(dtype), rng.normal(size=(experts, 2100))
    choices, gates = rng.integers(experts, size=(chips, 9, 3)), rng.random((chips, 9, 3))
    expected = (gates[..., None] * np.tanh(tokens.astype(float)[:, :, None] * weights[choices])).sum(2)
    return (tokens, choices, gates, experts, lambda number, x: np.tanh(x * weights[number])), expected


@pytest.mark.parametrize(("name", "dtype"), [("sunway", np.float64), ("maia200", ml_dtypes.bfloat16)])
@pytest.mark.parametrize(("chips", "experts"), [(1, 2), (5, 3), (6, 16)])
def test_experts_give_the_dense_formula(name, dtype, chips, experts):
    arguments, expected = layer(chips, experts, dtype)
    found = run_experts(name, *arguments)
    np.testing.assert_allclose(found.result.astype(float), expected, atol=6 * float(ml_dtypes.finfo(dtype).eps))
    assert found.dispatch_seconds < found.seconds


def test_a_favourite_expert_slows_the_dispatch():
    tokens, gates = np.ones((8, 16, 4096), np.float32), np.ones((8, 16, 1))
    even, favourite = (
        run_experts("sunway", tokens, np.broadcast_to(choices, gates.shape), gates, 8, lambda _, x: x).dispatch_seconds
        for choices in (np.arange(16)[:, None] % 8, 0)
    )
    assert favourite > 7 * tokens[0].nbytes / 56e9 > 3 * even


def test_bad_arrays_are_refused():
    (tokens, choices, gates, experts, expert), _ = layer(2, 4, np.float32)
    for text, mistake in {
        "from 0 to 3": lambda: run_experts("sunway", tokens, choices + 1, gates, experts, expert),
        "choices and gates": lambda: run_experts("sunway", tokens, choices, gates[0], experts, expert),
        r"\[2, 2, ...\]": lambda: run_collective("sunway", "alltoall", tokens),
        "must be one of": lambda: run_collective("sunway", "allsum", tokens),
        "only a roofline": lambda: run_collective("h200", "allreduce", tokens),
        "flow level": lambda: run_collective("maia200", "alltoall", np.zeros((2048, 2048), np.uint8)),
    }.items():
        with pytest.raises(InputError, match=text):
            mistake()


@pytest.mark.parametrize("op", [*OPERATIONS, "dispatch"])
def test_the_command_runs_a_program(cli, op, tmp_path):
    options = "--chips", 6, "--bytes", 30000, "--loss", 0.05, "--program", "--trace", tmp_path / "t.json", "--json"
    result = cli("simulate", "maia200", "collective", "--op", op, *options)
    low, high = result["range"]["seconds"]
    assert result["right_on_real_data"] and result["level"] == "program" and low <= result["seconds"] <= high
    assert "core 0 of chip 5" in (tmp_path / "t.json").read_text()
