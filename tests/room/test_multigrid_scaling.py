"""`scaling --work multigrid`, against real cycles."""

import numpy as np
import pytest

import quarkstream as qs
from quarkstream.dataflow import load_machine
from quarkstream.devices.cpu.device import CpuDevice
from quarkstream.devices.simulated.product_tiles import ProductShape
from quarkstream.devices.simulated.products import BlockProduct
from quarkstream.devices.work import counting
from quarkstream.room.lattice import point as pricing
from quarkstream.room.lattice.multigrid import record_multigrid
from quarkstream.room.lattice.placement import Cut
from quarkstream.room.lattice.scaling import scaling
from quarkstream.room.programs import run_split
from quarkstream.solvers.krylov import arnoldi
from quarkstream.solvers.multigrid.plan import restart_length


def prepared_run(device, dims, columns):
    """A function that does one run of the outer GMRES, and its iterations."""
    D = qs.WilsonClover(qs.random_gauge(qs.Lattice(dims, device), 0.2, seed=1), mass=0.1, csw=1.2)
    method, iterations = qs.Multigrid(D, setup_iterations=2).method(D, columns), restart_length(D.lattice)
    method.M.space.randomise(method.rhs, seed=1)

    def run():
        method.start()
        for _ in range(iterations):
            method.advance()
        method.finish()

    return run, iterations


@pytest.mark.slow
@pytest.mark.parametrize(("dims", "levels"), [((8, 8, 8, 8), 2), ((8, 8, 16, 16), 3)])
def test_the_flops_are_those_of_a_real_cycle(dims, levels, monkeypatch):
    monkeypatch.setattr(arnoldi, "_ENOUGH", 0)  # smoothers keep their full degree, as for a light quark
    device = CpuDevice()
    device.registers, device.fastest = qs.Device.registers, qs.F32
    device.compresses = lambda precision, columns: False
    run, iterations = prepared_run(device, dims, 2)
    with counting() as work:
        run()
    (point,) = scaling("sunway", dims, [1], "multigrid", columns=2).points
    assert len(point.levels) == levels and point.flops == pytest.approx(work.flops / iterations, rel=0.001)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sunway", "maia200"])
@pytest.mark.parametrize("chips", [1, 2])
def test_an_iteration_agrees_with_the_simulated_chips(name, chips):
    def work(device):
        run, iterations = prepared_run(device, dims, 4)
        qs.world().mark("start")
        run()
        qs.world().mark("end")
        return iterations

    dims = (8, 8, 8, 8 * chips)
    split, (point,) = run_split(name, chips, work), scaling(name, dims, [chips], "multigrid", columns=4).points
    simulated = (split.marks["end"] - split.marks["start"]) / split.results[0]
    print(f"{chips} x {name}: {point.seconds:.3g} s estimated, {simulated:.3g} s simulated")
    assert point.seconds == pytest.approx(simulated, rel=0.25)


@pytest.mark.parametrize("name", ["sunway", "maia200"])
def test_large_block_products_agree_with_their_programs(name):
    """The restrictor and the prolongator of 16^4 sites, and a hop on 1,024 coarse ones."""
    machine, fine, coarse = load_machine(name), Cut((1,) * 4, (16,) * 4), Cut((1,) * 4, (4, 4, 8, 8))
    products = [blocks for blocks, _ in record_multigrid(fine, "fp32", 12, False).products]
    down, up = (next(b for b in products if b.level == 0 and bool(b.read) == reads) for reads in (True, False))
    hop = next(blocks for blocks in products if blocks.halo)
    for blocks, cut, sizes in ((down, fine, (1, 24, 768)), (up, fine, (1, 768, 24)), (hop, coarse, (8, 48, 48))):
        index = (np.arange(512)[:, None] + [0, 1, -1, 4, -4, 16, -16, 64][: sizes[0]]) % 512
        simulated = BlockProduct(machine, ProductShape(512, *sizes, 12, 512), index).seconds
        assert sum(pricing._blocks_parts(machine, None, blocks, cut, None).values()) == pytest.approx(
            simulated, rel=0.15
        )


def test_coarse_levels_take_over_as_the_boxes_shrink():
    found = scaling("maia200", (64, 64, 64, 128), [16, 256, 4096], "multigrid")
    fine_shares = [point.levels[0][1] / point.seconds for point in found.points]
    assert fine_shares == sorted(fine_shares, reverse=True) and fine_shares[0] > 0.5 > fine_shares[-1]
    for point in found.points:
        assert sum(seconds for _, seconds in point.levels) == pytest.approx(point.seconds)
        assert point.levels[1][0] == tuple(max(2, extent // 4) for extent in point.cut.box)


def test_ethernet_leaves_multigrid_waiting_for_halos():
    fast, slow = (scaling("sunway", (32,) * 4, [16], "multigrid", variant=n).points[0] for n in (None, "ethernet"))
    assert (fast.bound, slow.bound) == ("memory", "halo exchange")


def test_multigrid_refuses_what_it_cannot_do():
    assert "too few to coarsen" in scaling("maia200", (8,) * 4, [2, 256], "multigrid").refused[256]
    with pytest.raises(qs.InputError, match="fp16 or fp32"):
        scaling("sunway", (8,) * 4, [2], "multigrid", precision="fp64")
    with pytest.raises(qs.OutOfMemoryError, match="216 GB"):
        scaling("maia200", (64, 64, 64, 128), [2], "multigrid")
