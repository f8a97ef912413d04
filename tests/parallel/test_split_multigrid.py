import numpy as np
import oracle
import pytest
import standin
from oracle import error
from threaded import on_ranks

import quarkstream as qs
from quarkstream.devices.blocks import Rows
from quarkstream.solvers.multigrid.ghosts import Ghosts, SplitProduct
from quarkstream.solvers.multigrid.grid import DIRECTIONS, Grid

ROWS, COLUMNS = 16, 2


@pytest.mark.parametrize(("grid", "coarse"), [((1, 1, 1, 3), (2, 2, 2, 10)), ((2, 1, 1, 2), (4, 2, 2, 4))])
def test_coarse_products_and_their_inverse(device, grid, coarse):
    matrices = 0.05 * oracle.normal((*coarse[::-1], len(DIRECTIONS), ROWS, ROWS)).astype(np.complex64)
    v = oracle.normal((*coarse[::-1], ROWS, COLUMNS), 1).astype(np.complex64)

    def hop(field):
        return sum(matrices[..., i, :, :] @ oracle.shift(field, *step) for i, step in enumerate(DIRECTIONS))

    def work():
        lattice = qs.Lattice(coarse, device)
        level, asarray = Grid(lattice, lattice.local_dims, ROWS), lattice.device.asarray
        x, y, z, t = level.coordinates
        own, half = (lambda array: array[lattice.box][t, z, y, x]), level.half
        odd = Rows.of(lattice.device, asarray(own(v)[half:]))
        out, hops = level.vector(COLUMNS), asarray(own(matrices))
        level.stencil(hops, qs.EVEN).multiply(out, odd)
        errors = [error(lattice.device.to_host(out.matrix(half, ROWS)), own(hop(v))[:half])]
        level.schur_inverse(hops).multiply(out, Rows.of(lattice.device, asarray(own(v - hop(hop(v)))[half:])))
        errors.append(error(lattice.device.to_host(out.matrix(half, ROWS)), own(v)[half:]))
        ahead = level.ahead(asarray(own(v)))
        assert np.array_equal(lattice.device.to_host(ahead)[:, 3], own(oracle.shift(v, 3, 1)))
        assert (lattice.device.to_host(level.behind(ahead)) == own(v)[:, None]).all()
        return max(errors)

    assert max(on_ranks(grid, work)) < {qs.F32: 1e-6, qs.F16: 2e-3}[qs.get_device(device).fastest]


def test_ghost_rows_are_rounded_and_follow_the_local_ones_on_a_gpu():
    class Copy:
        blocks, rows = 5, ROWS

        def multiply(self, out, x, addend):
            out.data[:] = x.data

    device, v = standin.GpuStandIn(), oracle.normal((3, ROWS, COLUMNS)).astype(np.complex64)
    ghosts = Ghosts(qs.Lattice((2, 2, 2, 2), device), 3, {0: np.array([2, 0])}, {0: 2})
    out = Rows.zeros(device, 5 * ROWS, COLUMNS)
    SplitProduct(ghosts, ROWS, None, Copy()).multiply(out, Rows.of(device, v))
    assert np.array_equal(out.data, v[[0, 1, 2, 2, 0]].view(np.float32).astype(np.float16).ravel())


def solve(links, source, device):
    D = qs.WilsonClover(qs.GaugeField.from_numpy(links, device), mass=-0.5)
    setup = qs.Multigrid(D, blocks=[(2, 2, 2, 2), (1, 1, 1, 2)], vectors=8, setup_iterations=32)
    solution = D.solve(qs.Spinor.from_numpy(source, device), solver=setup)
    assert (D.last_solve.solver, D.last_solve.notes) == ("multigrid", [])
    return solution.to_numpy(), D.last_solve.iterations


@pytest.mark.parametrize("how", ["three ranks", pytest.param("loopback", marks=pytest.mark.gpu)])
def test_three_levels_converge_as_on_one_rank(device, how):
    dims = (4, 4, 4, 28)
    links, source = oracle.links(dims, roughness=0.25), oracle.spinor(dims, columns=2)
    expected, iterations = solve(links, source, device)
    if how == "loopback":
        with qs.divided(loopback=True):
            result, split_iterations = solve(links, source, device)
    else:
        result, split_iterations = on_ranks((1, 1, 1, 3), lambda: solve(links, source, device))[0]
    assert error(result, expected) < 1e-8
    assert split_iterations <= iterations + 2
