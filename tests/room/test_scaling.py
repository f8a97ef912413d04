from math import prod

import numpy as np
import pytest

import quarkstream as qs
from quarkstream.dataflow import load_machine
from quarkstream.dataflow.machine import machine_from_table
from quarkstream.dataflow.network.fabric import fabric_of
from quarkstream.dataflow.network.section import network_of
from quarkstream.devices.cpu.device import CpuDevice
from quarkstream.devices.work import counting
from quarkstream.errors import InputError, OutOfMemoryError
from quarkstream.kernel.ir import F32, F64
from quarkstream.kernel.storage import SPINOR
from quarkstream.lattice import ODD, Field
from quarkstream.room.lattice.hop import hop_arguments, predict_hop
from quarkstream.room.lattice.launches import record
from quarkstream.room.lattice.placement import cuts, place
from quarkstream.room.lattice.scaling import scaling
from quarkstream.solvers.attempts import DEGREE


def test_the_counts_are_those_of_a_real_hop():
    device = CpuDevice()
    device.registers = qs.Device.registers  # with a CPU's few, the hop trades registers for additions
    U = qs.unit_gauge(qs.Lattice((4, 4, 4, 4), device), F32)
    D, psi = qs.WilsonClover(U, kappa=0.1), Field.zeros(U.lattice.parity[ODD], SPINOR, F32, 12)
    D.links(F32, 12)
    bare = machine_from_table({"version": 1, "roofline": load_machine("a100").table["roofline"]}, "bare")
    with counting() as work:
        D.hop(psi)
    (point,) = scaling(bare, (4, 4, 4, 4), [1], "hop").points
    assert point.flops == work.flops
    assert point.seconds == pytest.approx(work.bytes / bare.bandwidth)


@pytest.mark.parametrize(("precision", "size"), [("fp16", 2), ("fp32", 4), ("fp64", 8)])
def test_a_halo_is_half_spinors(precision, size):
    (point,) = scaling("sunway", (8, 8, 8, 64), [2], "hop", precision=precision).points
    assert point.cut.grid == (1, 1, 1, 2)
    assert point.halo_bytes == 2 * 8**3 / 2 * 12 * 12 * size


@pytest.mark.parametrize(("work", "hops", "sums"), [("cg", 4, 3), ("bicgstab", 4 * DEGREE, 4)])
def test_an_iteration_has_its_hops_and_sums(work, hops, sums):
    launches = record(work).launches
    assert sum(launch.times for launch in launches if launch.halo) == hops
    assert sum(launch.times for launch in launches if launch.summed) == sums


@pytest.mark.parametrize(("machine", "chips"), [("maia200", 6144), ("sunway", 15360), ("h200", 24), ("maia200", 50)])
def test_every_box_has_its_own_chip(machine, chips):
    network, cut = network_of(machine), cuts((96, 96, 120, 192), chips)[0]
    placed = place(network, cut)
    assert placed.shape == cut.grid and sorted(placed.ravel()) == list(range(chips))
    assert prod(cut.grid) * cut.volume >= 96 * 96 * 120 * 192
    fabric, here, there = fabric_of(network, chips), placed.ravel(), np.roll(placed, 1, 3).ravel()
    np.testing.assert_array_equal(fabric.load(here, there)[0][fabric.reverse], fabric.load(there, here)[0])


def test_a_switch_gets_a_compact_block():
    placed = place(network_of("sunway"), cuts((64, 64, 64, 64), 16**4)[0])
    assert (placed[:4, :4, :4, :4] < 256).all()


def test_strong_scaling_fades_and_weak_scaling_holds():
    strong = scaling("sunway", (64, 64, 64, 128), [1, 16, 512, 32768], "cg")
    efficiencies = [strong.efficiency(point) for point in strong.points]
    assert efficiencies == sorted(efficiencies, reverse=True) and efficiencies[-1] < 0.4
    assert "needs" in strong.refused[1]
    weak = scaling("sunway", (32, 32, 32, 32), [16, 4096], "cg", weak=True)
    assert weak.points[-1].dims == (256,) * 4 and weak.efficiency(weak.points[-1]) > 0.95


@pytest.mark.parametrize(("machine", "precision"), [("sunway", F32), ("sunway", F64), ("maia200", F32)])
def test_one_chip_agrees_with_the_tiled_hop_in_the_simulator(machine, precision):
    device, dims = qs.get_device(machine), (16, 16, 16, 16)
    simulated = predict_hop(device, hop_arguments(device, dims, precision, 12))[1]["seconds"]
    (point,) = scaling(machine, dims, [1], "hop", precision=f"fp{8 * precision.bytes}").points
    assert point.seconds == pytest.approx(simulated, rel=0.15)


def test_ethernet_leaves_the_halos_exposed():
    fast, slow = (scaling("sunway", (64,) * 4, [256], "hop", variant=name).points[0] for name in (None, "ethernet"))
    assert (fast.bound, slow.bound) == ("memory", "halo exchange")


def test_jobs_that_cannot_run_say_why():
    with pytest.raises(OutOfMemoryError, match="216 GB"):
        scaling("maia200", (128,) * 4, [2], "cg")
    with pytest.raises(InputError, match="two slices"):
        scaling("maia200", (4,) * 4, [32], "cg")
    with pytest.raises(InputError, match="fp64 arithmetic"):
        scaling("maia200", (8,) * 4, [2], "hop", precision="fp64")
