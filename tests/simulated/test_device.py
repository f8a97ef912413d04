"""Kernels on the simulated chips give the CPU's values, from bytes that passed through the scratchpads."""

import numpy as np
import pytest

import quarkstream as qs
from quarkstream.dataflow import Race, load_machine, values
from quarkstream.dataflow.machine import machine_from_table
from quarkstream.devices import Kernel
from quarkstream.devices.simulated import pipeline, planning
from quarkstream.devices.simulated.device import SimulatedDevice
from quarkstream.kernel.storage import COLOUR_VECTOR
from quarkstream.lattice import EVEN, Field
from quarkstream.lattice.ranks import divided
from quarkstream.room.lattice.hop import hop_arguments, predict_hop

CHIPS = ["sunway", "maia200"]


def cramped(name):
    """Few cores with little room, so that a small lattice takes many steps."""
    table = load_machine(name).table
    changes = {"chip": {"groups": 2, "rows": 1, "columns": 5}, "scratchpad": {"bytes": 12000}}
    table = {key: value | changes[key] if key in changes else value for key, value in table.items() if key != "direct"}
    return SimulatedDevice(machine_from_table(table, name))


@Kernel
def stencil(x, out, v, factor, total):
    out[x] = out[x] * factor + sum(v[x.step(mu, sign)] * (mu + sign) for mu in range(4) for sign in (1, -1))
    total.accumulate(qs.kernel.algebra.norm2(out[x]))


def apply_stencil(device, dims, in_place):
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(2, *dims[::-1], 6)).astype(np.float32).view(np.complex64)
    out, v = (Field.from_numpy(array, device) for array in arrays)
    total = qs.Scalars(out.device)
    stencil(out, out if in_place else v, 0.5, total, over=out.lattice.parity[EVEN] if in_place else None)
    return out.to_numpy(), total.get()


def where_ran(device):
    return {(entry["kernel"], entry["where"]) for entry in device.report()["kernels"]}


@pytest.mark.parametrize("name", CHIPS)
@pytest.mark.parametrize(("dims", "in_place"), [((2, 2, 2, 2), False), ((6, 4, 10, 6), False), ((14, 6, 2, 10), True)])
def test_many_steps_with_ragged_blocks(name, dims, in_place):
    device = cramped(name)
    for found, expected in zip(apply_stencil(device, dims, in_place), apply_stencil("cpu", dims, in_place)):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    assert ("stencil", "cores") in where_ran(device)


@pytest.mark.parametrize("name", CHIPS)
def test_values_come_through_the_copies_between_cores(name, monkeypatch):
    move = values._move
    monkeypatch.setattr(values, "_move", lambda a, b: a.memory.level == b.memory.level or move(a, b))
    found, expected = (apply_stencil(device, (6, 4, 10, 6), False)[0] for device in (cramped(name), "cpu"))
    assert not np.allclose(found, expected, atol=0.1)


@pytest.mark.parametrize(("name", "forgotten"), [("sunway", "barrier"), ("maia200", "pulled0"), ("maia200", "stored1")])
def test_tiled_programs_are_checked(name, forgotten, monkeypatch):
    def careless(tally):
        semaphore, count = all_so_far(tally)
        return semaphore >= count * (semaphore.table.semaphores[semaphore.id] != forgotten)

    all_so_far = pipeline.Tally.all_so_far
    monkeypatch.setattr(pipeline.Tally, "all_so_far", careless)
    with pytest.raises(Race):
        apply_stencil(cramped(name), (6, 4, 10, 6), False)


def test_a_site_too_large_for_a_scratchpad_is_the_hosts_work():
    device = cramped("sunway")
    field = Field.zeros(qs.Lattice((2, 2, 2, 2), device), COLOUR_VECTOR, columns=200)
    assert not field.to_numpy().any() and ("clear", "host") in where_ran(device)


@pytest.mark.parametrize("name", CHIPS)
def test_spectrum_gives_the_cpus_pion_and_a_predicted_time(name, tmp_path, cli):
    def spectrum(device):
        return cli("spectrum", tmp_path / "field.lime", "--kappa", 0.11, "--device", device, "--json")

    qs.save_gauge(tmp_path / "field.lime", qs.random_gauge(qs.Lattice((2, 2, 2, 4), "cpu"), 0.3, seed=1))
    found, expected = spectrum(name), spectrum("cpu")
    np.testing.assert_allclose(found["correlators"]["pion"], expected["correlators"]["pion"], rtol=1e-8)
    assert found["predicted"]["seconds"] > found["predicted"]["host_seconds"] > 0
    ran = where_ran(qs.get_device(name))
    assert {("apply_hop", "cores"), ("odd_residual", "cores" if name == "sunway" else "host")} <= ran


@pytest.mark.parametrize(("dims", "precision"), [((16, 16, 16, 32), qs.F32), ((12, 12, 10, 18), qs.F64)])
def test_the_hop_keeps_sunways_memory_busy_with_few_bytes(dims, precision):
    device = qs.get_device("sunway")
    prediction, figures = predict_hop(device, hop_arguments(device, dims, precision, 12))
    assert 0.8 < figures["share_of_attainable_bandwidth"] < 1 < figures["bytes_over_least"] < 2
    assert prediction.run.bound == "memory"


@pytest.mark.parametrize("name", CHIPS)
def test_a_sample_of_the_steps_predicts_them_all(name, monkeypatch):
    device = SimulatedDevice(
        machine_from_table(cramped(name).machine.table | {"scratchpad": {"bytes": 2**17, "bytes_per_cycle": 64}}, name)
    )
    monkeypatch.setattr(planning, "_SAMPLE_TRANSFERS", 2000)
    arguments = hop_arguments(device, (8, 8, 8, 12), qs.F32, 12)
    (sample, _), (whole, _) = (predict_hop(device, arguments, whole) for whole in (False, True))
    assert sample.simulated_steps < whole.simulated_steps / 3
    assert sample.cycles == pytest.approx(whole.cycles, rel=0.05)


def test_halos_of_a_split_lattice():
    expected = apply_stencil("cpu", (4, 4, 6, 4), False)
    with divided(loopback=True):
        found = apply_stencil(cramped("sunway"), (4, 4, 6, 4), False)
    for result, reference in zip(found, expected):
        np.testing.assert_allclose(result, reference, rtol=1e-5, atol=1e-5)


@Kernel
def deep_sum(x, v, total):
    total.accumulate(qs.kernel.algebra.norm2(v[x] + 2 * v[x.step(3, 1).step(3, 1)]))


def test_a_deep_stencil_on_a_split_lattice():
    def total(device):
        v = Field.from_numpy(np.random.default_rng(0).normal(size=(12, 12, 12, 14, 3)).astype(np.complex64), device)
        deep_sum(v, result := qs.Scalars(v.device))
        return result.get()

    expected = total("cpu")
    with divided(loopback=True):
        np.testing.assert_allclose(total(cramped("sunway")), expected, rtol=1e-5)
