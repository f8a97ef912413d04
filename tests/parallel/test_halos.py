import numpy as np
import oracle
import pytest
import standin
from oracle import error
from threaded import on_ranks

import quarkstream as qs
from quarkstream.devices import Kernel, Scalars
from quarkstream.dirac.stencil import apply_hop
from quarkstream.kernel.storage import SPINOR
from quarkstream.lattice import blas
from quarkstream.solvers.operator import store_with_norm


@Kernel
def shifted(x, out, field, displacement):
    y = x
    for mu, distance in enumerate(displacement):
        y = y.step(mu, distance)
    out[x] = field[y]


@pytest.mark.parametrize("grid", [(1, 1, 1, 3), (2, 2, 1, 2), (3, 1, 2, 1)])
def test_any_displacement_arrives(device, grid):
    """The boxes are unequal, and some displacements pass over a whole box or round the lattice."""
    values = np.random.default_rng(0).normal(size=(8, 4, 4, 10))
    displacements = [(1, 0, 0, 0), (0, 0, 0, -1), (-1, 1, 1, 1), (5, -2, 0, 3), (-11, 0, 4, -8)]

    def work():
        field = qs.Field.from_numpy(values, device)
        for displacement in displacements:
            expected = np.roll(values, [-d for d in displacement], (3, 2, 1, 0))
            out = field.like()
            shifted(out, field, displacement)
            assert np.array_equal(out.to_numpy(), expected)
            blas.clear(out)
            for parity in field.lattice.parity:
                shifted(out, field, displacement, over=parity)
            assert np.array_equal(out.to_numpy(), expected)

    on_ranks(grid, work)


@pytest.mark.parametrize(("dims", "grid"), [((4, 4, 4, 4), (2, 2, 2, 2)), ((4, 4, 4, 36), (1, 1, 1, 2))])
def test_dirac_operator_with_clover_corners(device, dims, grid):
    U, psi = oracle.links(dims), oracle.spinor(dims)

    def work():
        D = qs.WilsonClover(qs.GaugeField.from_numpy(U, device), mass=0.1, csw=1.7)
        return (D @ qs.Spinor.from_numpy(psi, device)).to_numpy()

    assert error(on_ranks(grid, work)[-1], oracle.dirac(U, psi, 0.1, 1.7)) < 1e-14


def schur_product(device, dims, precision, columns):
    """M v and its norm from a replayed program."""
    D = qs.WilsonClover(qs.GaugeField.from_numpy(oracle.links(dims), device), mass=0.1)
    M, total = D.even_odd.bind(precision, columns), Scalars(D.lattice.device, columns)
    v, out = M.vector(), M.vector()
    with M.device.record() as program:
        M.apply(v, store_with_norm, out, total)
    for seed in range(3):
        blas.copy(v, qs.Spinor.from_numpy(oracle.spinor(dims, seed, columns), device))
        program()
    return out.to_numpy(), total.get(), D.lattice


@pytest.mark.parametrize("columns", [1, 4])
def test_16_bit_halos_in_the_gpu_layout(columns):
    device, dims = standin.GpuStandIn(), (8, 6, 6, 8)
    expected, norms, _ = schur_product(device, dims, qs.F16, columns)
    with qs.divided(loopback=True):
        result, split_norms, lattice = schur_product(device, dims, qs.F16, columns)
    assert 0 < lattice.boundary_span[0] < lattice.local_volume // 2
    assert np.array_equal(result, expected)
    assert split_norms == pytest.approx(norms, rel=1e-12)


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "columns"), [(qs.F16, 12), (qs.F32, 1), (qs.F64, 3)])
def test_one_rank_sends_to_itself_through_nccl(precision, columns):
    dims = (8, 8, 8, 12)
    expected, norms, _ = schur_product("cuda", dims, precision, columns)
    with qs.divided(loopback=True):
        result, split_norms, lattice = schur_product("cuda", dims, precision, columns)
    assert lattice.halos.transport.name == "NCCL"
    assert error(result, expected) < 4 * np.finfo(precision.dtype).eps
    assert split_norms == pytest.approx(norms, rel=1e-5)


def test_sums_cover_interior_boundary_and_ranks(device):
    dims = (4, 4, 4, 36)
    expected, norms, _ = schur_product(device, dims, qs.F64, 1)
    for result, split_norms, lattice in on_ranks(2, lambda: schur_product(device, dims, qs.F64, 1)):
        assert lattice.boundary_span[0] > lattice.local_volume / 4
        assert error(result, expected) < 1e-15
        assert split_norms == pytest.approx(norms, rel=1e-13)


def test_the_hop_sends_twelve_reals_in_its_own_precision():
    dims, columns = (4, 4, 4, 8), 2

    def work():
        D = qs.WilsonClover(qs.GaugeField.from_numpy(oracle.links(dims), "cpu"), mass=0.1)
        psi, out = (qs.Field.zeros(sites, SPINOR, qs.F32, columns) for sites in D.lattice.parity)
        links, before = D.hopping(qs.F32, columns), D.lattice.ranks.bytes_sent
        apply_hop(out, links, psi)
        return D.lattice.ranks.bytes_sent - before

    faces, sites, reals = 2, 4**3 // 2, 12
    assert on_ranks((1, 1, 1, 2), work) == [faces * sites * reals * columns * 4] * 2


def test_a_kernel_that_writes_to_a_neighbour_is_refused():
    @Kernel
    def push(x, out, field):
        out[x.step(3)] = field[x]

    with qs.divided(loopback=True), pytest.raises(qs.KernelError, match="cannot be split"):
        field = qs.Field.from_numpy(np.ones((4, 4, 4, 4)), "cpu")
        push(field.like(), field)
