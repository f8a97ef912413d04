"""`scaling --work multigrid`, against real cycles."""

import pytest

import quarkstream as qs
from quarkstream.devices.cpu.device import CpuDevice
from quarkstream.devices.work import counting
from quarkstream.room.lattice.scaling import scaling
from quarkstream.room.programs import run_split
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
def test_the_flops_are_those_of_a_real_cycle(dims, levels):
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
