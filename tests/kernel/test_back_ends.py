"""Each back end against NumPy, on every kind of operation and access."""

import threading

import numpy as np
import oracle
import pytest
from cuda_on_host import CudaOnHost
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import error

import quarkstream as qs
from quarkstream.devices import Buffer, Sites
from quarkstream.devices.cpu.device import CpuDevice
from quarkstream.kernel.algebra import where
from quarkstream.kernel.ir import NO_SITE
from quarkstream.kernel.storage import REAL
from quarkstream.lattice import blas

SHAPE = (6, 2, 4, 4)


@pytest.fixture(params=["cpu", "cuda-on-host", pytest.param("cuda", marks=pytest.mark.gpu)], scope="module")
def back_end(request):
    return CudaOnHost() if request.param == "cuda-on-host" else qs.get_device(request.param)


def functions(a, b, choose):
    return [
        a * b - 3 * a + b / (2 + a * a),
        -(a * a) - b * b - 1.5,
        np.sqrt(abs(a)) + np.exp(-b) * np.log(1 + a * a),
        np.sin(a) * np.cos(b) + np.arccos(1 / (2 + b * b)),
        choose((a > b) & ~(a <= 0), a**3, -b) + choose(a != b, 1, 2),
        a % 0.75 + b // 2,
    ]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-15), (np.float32, 5e-7)])
def test_real_functions(back_end, dtype, tolerance):
    @qs.Kernel
    def evaluate(x, out, pair):
        out[x] = functions(*pair[x], where)

    pair = oracle.normal((*SHAPE, 2)).real.astype(dtype)
    field = qs.Field.from_numpy(pair, back_end)
    out = qs.Field.empty(field.lattice, qs.Element((6,), False), field.precision)
    evaluate(out, field)
    assert error(out.to_numpy(), np.stack(functions(pair[..., 0], pair[..., 1], np.where), -1)) < tolerance


def test_words_wrap_as_numpys_do(back_end):
    def formula(x, y, z, t, n):
        return ((x * 2654435761 + y) ^ (z << 29 | t >> 1)) % 1001 + (n - x) // 3 + (~y & 7) + (n << 37 * z)

    @qs.Kernel
    def evaluate(x, out, coordinates, n):
        out[x] = formula(*(c.to(qs.U32) for c in coordinates[x]), n).to(qs.F64)

    lattice = qs.Lattice(SHAPE[::-1], back_end)
    out = qs.Field.empty(lattice, REAL)
    evaluate(out, lattice.coordinates, np.uint32(2))
    assert np.array_equal(out.to_numpy(), formula(*np.indices(SHAPE, np.uint32)[::-1], np.uint32(2)))


@qs.Kernel
def shifted(x, out, field, displacement):
    y = x
    for mu, distance in enumerate(displacement):
        y = y.step(mu, distance)
    out[x] = field[y]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.tuples(*[st.sampled_from([2, 4, 6, 8, 10])] * 4), st.tuples(*[st.integers(-3, 3)] * 4))
def test_any_displacement_on_any_even_extents(back_end, dims, displacement):
    array = oracle.normal(dims[::-1]).astype(np.complex64)
    field = qs.Field.from_numpy(array, back_end)
    out = field.like()
    shifted(out, field, displacement)
    assert np.array_equal(out.to_numpy(), np.roll(array, [-d for d in displacement[::-1]], (0, 1, 2, 3)))


def test_indirect_access_skips_missing_sites(back_end):
    @qs.Kernel
    def move(x, gathered, scattered, source, index):
        gathered[x] = source[index[x]]
        scattered[index[x]] = source[x]

    sites = Sites(back_end, 24)
    source = np.arange(1.0, 25.0)
    index = np.random.default_rng(0).permutation(24).astype(np.uint32)
    index[::3] = NO_SITE
    arrays = [back_end.asarray(array) for array in (np.ones(24), np.full(24, -1.0), source, index)]
    move(*(Buffer.wrap(sites, REAL, array) for array in arrays))
    valid, expected = index != NO_SITE, np.full(24, -1.0)
    expected[index[valid]] = source[valid]
    assert np.array_equal(back_end.to_host(arrays[0]), np.where(valid, source[index % 24], 0))
    assert np.array_equal(back_end.to_host(arrays[1]), expected)


@pytest.mark.parametrize("columns", [1, 3, 12])
@pytest.mark.parametrize(("precision", "tolerance"), [(qs.F64, 1e-14), (qs.F32, 1e-6), (qs.F16, 1e-3)])
def test_sums_and_column_scalars(back_end, columns, precision, tolerance):
    a, b = (oracle.normal((columns, *SHAPE, 4, 3), seed) for seed in (1, 2))
    A, B = (qs.Spinor.from_numpy(array, back_end).copy(precision) for array in (a, b))
    factors = oracle.normal(columns)
    blas.combine(B, [(qs.Scalars(back_end, columns, qs.Element()).set(factors), A), (-0.5, B)])
    b = factors.reshape(-1, *[1] * 6) * a - 0.5 * b
    assert error(B.copy(qs.F64).to_numpy(), b) < tolerance
    assert error(A.inner(B), (a.conj() * b).reshape(columns, -1).sum(1)) < tolerance


@pytest.mark.parametrize("precision", [qs.F32, qs.F16])
def test_copying_columns(back_end, precision):
    array = oracle.normal((6, *SHAPE, 4, 3)).round()
    source = qs.Spinor.from_numpy(array, back_end).copy(precision)
    out = qs.Spinor.zeros(source.lattice, precision=precision, columns=4)
    blas.copy_columns(out, 1, source, 3, 2)
    assert np.array_equal(out.to_numpy(), [0 * array[0], array[3], array[4], 0 * array[0]])


def test_replay_repeats_the_launches(back_end):
    field = qs.Field.from_numpy(np.ones(SHAPE), back_end)
    total = qs.Scalars(back_end)
    with back_end.record() as program:
        blas.combine(field, [(2.0, field)])
        blas.norm2_into(field, total)
    assert total.get()[0] == 0
    for _ in range(3):
        program()
    assert total.get()[0] == 64 * np.prod(SHAPE)


def test_sums_do_not_depend_on_the_number_of_threads():
    array = oracle.spinor((8, 8, 8, 16), columns=4).astype(np.complex64)
    assert len({qs.Spinor.from_numpy(array, CpuDevice(threads)).norm2().tobytes() for threads in (1, 2, 5)}) == 1


def test_threads_share_one_operator(device):
    dims = (4, 4, 4, 8)
    U, psi = oracle.links(dims), oracle.spinor(dims, columns=4)
    D, results = qs.WilsonClover(qs.GaugeField.from_numpy(U, device), mass=0.1, csw=1.0), {}

    def work(i):
        results[i] = (D @ qs.Spinor.from_numpy(psi[i], device)).to_numpy()

    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert error(np.array([results[i] for i in range(4)]), oracle.dirac(U, psi, 0.1, 1.0)) < 1e-14


def test_kernels_that_cannot_work_are_refused():
    field = qs.Field.from_numpy(np.ones(SHAPE), "cpu")
    with pytest.raises(qs.KernelError, match="overwrites"):
        shifted(field, field, (1, 0, 0, 0))
    with pytest.raises(qs.KernelError, match="other"):
        shifted(*(qs.Field.empty(field.lattice.parity[0], REAL) for _ in range(2)), (1, 0, 0, 0))
    with pytest.raises(qs.InputError, match="cannot be combined"):
        blas.copy(field, qs.Field.from_numpy(np.ones((2, 2, 2, 2)), "cpu"))
    with pytest.raises(qs.KernelError, match="where"):
        qs.Kernel(lambda x, a: 1 if a[x] > 0 else 0)(field)
