import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
import standin
from oracle import error
from threaded import on_ranks

import quarkstream as qs

torch = pytest.importorskip("torch")
from quarkstream.pyqcu import CudaSchurOp, MultiGpuMultigrid, define, qcu, tools  # noqa: E402
from quarkstream.pyqcu.drivers import Controls, params_for  # noqa: E402

DIMS, MASS = (4, 8, 8, 8), 0.05
KAPPA = 1 / (2 * MASS + 8)


def context(dims=DIMS, grid=None, dtype=torch.complex128, atol=1e-11, **slots):
    params, argv = params_for(dims, dtype, grid), define.argv.double()
    argv[define._MASS_], argv[define._ATOL_] = MASS, atol
    for name, value in slots.items():
        params[getattr(define, f"_{name.upper()}_")] = value
    return Controls(params, argv)


def call(function, like, *inputs, **settings):
    out = torch.full_like(like, np.nan, memory_format=torch.contiguous_format)
    with context(**settings) as controls:
        function(out, *inputs, *controls)
    return out


def distance(a, b):
    return error(a.numpy(force=True), b.numpy(force=True))


def normal(*shape, seed=0):
    return torch.from_numpy(oracle.normal(shape, seed))


def clovers(U, **settings):
    blocks = U.new_empty(4, 4, 3, 4, 3, *U.shape[-4:])
    for parity in (0, 1):
        with context(parity=parity, **settings) as controls:
            qcu.applyCloversQcu(blocks[parity], blocks[2 + parity], U, *controls)
    return blocks


@pytest.fixture
def published(data, device):
    """Inputs and outputs of PyQCU at commit fb02902."""
    return {name: torch.from_numpy(array).to(device) for name, array in np.load(data / "pyqcu_outputs.npz").items()}


@pytest.fixture
def fields(device):
    links = torch.from_numpy(oracle.links(DIMS, roughness=0.1)).permute(5, 6, 0, 4, 3, 2, 1)
    return tools.oooxyzt2poooxyzt(links).contiguous().to(device), normal(2, 4, 3, 4, 8, 8, 4).to(device)


def products(U, b, **settings):
    even, odd = b
    blocks = clovers(U, **settings)
    return {
        "wilson_dslash_parity0_dagger0": call(qcu.applyWilsonDslashQcu, odd, odd, U, **settings),
        "wilson_dslash_parity0_dagger1": call(qcu.testWilsonDslashQcu, odd, odd, U, dagger=1, **settings),
        "wilson_dslash_parity1_dagger0": call(qcu.applyWilsonDslashQcu, odd, even, U, parity=1, **settings),
        "wilson_bistabcg_dslash": call(qcu.applyWilsonBistabCgDslashQcu, odd, odd, U, **settings),
        "wilson_cg_dslash": call(qcu.applyWilsonCgDslashQcu, odd, odd, U, **settings),
        "clover_even": call(qcu.applyCloverQcu, blocks[0], U, **settings),
        "clover_dslash_parity0": call(qcu.applyCloverDslashQcu, odd, odd, U, **settings),
        "clover_bistabcg_dslash": call(qcu.applyCloverBistabCgDslashQcu, odd, odd, U, *blocks, **settings),
    }


def test_products_match_pyqcu(published):
    U, b = published["gauge"], published["source"]
    for name, result in products(U, b).items():
        assert distance(result, published[name]) < 1e-13, name
    inverse = clovers(U)[2]
    assert distance(call(qcu.applyDslashQcu, b[1], b[1], U, inverse), published["clover_dslash_parity0"]) < 1e-13


@pytest.mark.parametrize("name", ["WilsonBistabCg", "WilsonCg", "CloverBistabCg", "CloverMultigrid"])
def test_solutions_match_pyqcu(published, name):
    U, b = published["gauge"], published["source"]
    x = call(getattr(qcu, f"apply{name}Qcu"), b, b, U, *(clovers(U) if "Clover" in name else ()))
    assert distance(x, published[f"{name[:6].lower()}_solution"]) < 1e-10


def test_solves_use_the_blocks_given_and_an_absolute_tolerance(fields):
    U, b = fields[0], 1e3 * fields[1]
    blocks = clovers(U)
    blocks[:2] *= 1.2 + 0.1j  # no longer Hermitian
    x = call(qcu.applyCloverBistabCgQcu, b, b, U, *blocks, atol=1e-6)
    hopped = torch.stack([call(qcu.applyWilsonDslashQcu, b[p], x[1 - p], U, parity=p) for p in (0, 1)])
    product = torch.einsum("pabcdxyzt,pcdxyzt->pabxyzt", blocks[:2], x) - KAPPA * hopped
    assert torch.linalg.vector_norm(product - b) < 1e-6
    blocks[0, 0, 0, 3, 0] = 1
    with pytest.raises(qs.InputError, match="gamma5"):
        call(qcu.applyCloverBistabCgQcu, b, b, U, *blocks)


@pytest.mark.parametrize("function", [qcu.applyWilsonDslashQcu, qcu.applyWilsonBistabCgQcu])
def test_one_context_notices_a_change_that_torch_does_not_count(fields, function):
    U, b = fields
    b = b[1] if function is qcu.applyWilsonDslashQcu else b
    out, version = torch.empty_like(b), U._version
    with context() as controls:
        function(out, b, U, *controls)
        before = out.clone()
        U.data[1, :, :, 2, 3, 1, 5, 2] *= -1
        function(out, b, U, *controls)
    assert U._version == version
    assert distance(out, before) > 1e-3
    assert distance(out, call(function, b, b, U.clone())) < 1e-12


def test_inputs_may_be_views_or_the_output(fields):
    U, (_, psi) = fields
    expected = call(qcu.applyWilsonDslashQcu, psi, psi, U)
    strided = U.transpose(1, 2).contiguous().transpose(1, 2)
    assert torch.equal(call(qcu.applyWilsonDslashQcu, psi, psi.conj().resolve_conj().conj(), strided), expected)
    with context() as controls:
        qcu.applyWilsonDslashQcu(psi, psi, U, *controls)
    assert torch.equal(psi, expected)


def test_kernels_in_the_gpu_layout(monkeypatch):
    dims, device = (2, 2, 4, 4), standin.GpuStandIn()
    U, psi, C = (normal(*axes, 2, 2, 4, 2).to(torch.complex64) for axes in ((2, 3, 3, 4), (4, 3), (4, 3, 4, 3)))

    def results():
        settings = {"dims": dims, "dtype": torch.complex64}
        yield call(qcu.applyCloverBistabCgDslashQcu, psi, psi, U, C, C, C, C, **settings)
        yield call(qcu.applyLaplacianQcu, psi[0, ..., 0], psi[0, ..., 0], U[0, :, :, 1:, ..., 0], **settings)

    expected = list(results())
    monkeypatch.setattr("quarkstream.pyqcu.context.get_device", lambda _: device)
    assert max(map(distance, results(), expected)) < 1e-6
    assert len(device.compiled) == 3


def test_bad_calls(fields):
    U, (out, psi) = fields
    cases = {
        "gauge has shape": (out, psi, U[..., :2]),
        "fermion_in has dtype": (out, psi.to(torch.complex64), U),
        "gauge is on device meta": (out, psi, U.to("meta")),
        "must be a torch tensor": (out, psi.numpy(force=True), U),
        "fermion_out cannot be written": (out[:1].expand_as(out), psi, U),
        "cannot be written": (out.clone().requires_grad_(), psi, U),
    }
    with context() as controls:
        for message, arguments in cases.items():
            with pytest.raises(qs.InputError, match=message):
                qcu.applyWilsonDslashQcu(*arguments, *controls)
    with pytest.raises(qs.InputError, match="no context at _SET_INDEX_ 0"):
        qcu.applyWilsonDslashQcu(out, psi, U, *controls)
    with pytest.raises(qs.InputError, match="process grid"):
        context(grid=(1, 1, 1, 2))
    with pytest.raises(qs.ConvergenceError):
        call(qcu.applyWilsonCgQcu, fields[1], fields[1], U, max_iter=1)


def test_constants():
    assert (define._SET_PLAN_, define._MG_LEVEL3_MAX_ITER_, define._MG_USE_GCR_, define._LAT_R64_) == (16, 40, 54, 8)
    assert define.lat_shape(define.params) == [32, 32, 32, 16]
    assert define.dtype(define.epytd(torch.complex128)) is torch.complex128
    for convert, value in ((define.dtype, define._LAT_C256_), (define.epytd, torch.int8)):
        with pytest.raises(ValueError, match="type"):
            convert(value)


def test_gauss_gauge_has_the_plaquette_of_a_unit_normal(fields):
    links = tools.poooxyzt2oooxyzt(call(qcu.applyGaussGaugeQcu, fields[0])).permute(2, 6, 5, 4, 3, 0, 1)
    assert qs.plaquette(qs.GaugeField.from_torch(links, "cpu")) == pytest.approx(0.900, abs=0.003)


def box_of(tensor, grid, axes=4):
    place = np.unravel_index(qs.world().rank, grid)
    for axis, parts, index in zip(range(-axes, 0), grid, place):
        tensor = tensor.chunk(parts, axis)[index]
    return tensor.contiguous()


@pytest.mark.parametrize("grid", [(1, 1, 1, 1), (2, 1, 2, 1)])
def test_laplacian(device, grid):
    U, psi = normal(3, 3, 3, 4, 6, 4), normal(3, 4, 6, 4, seed=1)
    expected = 6 * psi
    for i in range(3):
        expected -= torch.einsum("abxyz,bxyz->axyz", U[:, :, i], psi.roll(-1, 1 + i))
        expected -= torch.einsum("baxyz,bxyz->axyz", U[:, :, i].conj(), psi).roll(1, 1 + i)

    def work():
        links, vector, wanted = (box_of(tensor, grid, 3).to(device) for tensor in (U, psi, expected))
        return distance(
            call(qcu.applyLaplacianQcu, vector, vector, links, dims=(*vector.shape[1:], 1), grid=grid), wanted
        )

    assert max(on_ranks(grid, work)) < 1e-14


def test_block_transfers(device):
    V, fine, coarse = (normal(*shape).to(device) for shape in ((5, 12, 4, 2, 6, 4), (12, 4, 2, 6, 4), (5, 2, 1, 2, 4)))
    spread = coarse.repeat_interleave(2, 1).repeat_interleave(2, 2).repeat_interleave(3, 3)
    prolonged = call(qcu.applyMultigridProLongQcu, fine, coarse, V)
    assert distance(prolonged, torch.einsum("Eexyzt,Exyzt->exyzt", V, spread)) < 1e-14
    restricted = call(qcu.applyMultigridRestrictQcu, coarse, fine, V)
    assert complex((coarse.conj() * restricted).sum()) == pytest.approx(complex((prolonged.conj() * fine).sum()))
    with pytest.raises(qs.InputError, match="do not join"):
        call(qcu.applyMultigridRestrictQcu, coarse[1:], fine, V)


@pytest.mark.parametrize("grid", [(1, 1, 1, 1), (3, 1, 1, 2)])
def test_coarse_stencils(device, grid):
    psi = normal(2, 3, 4, 3, 6)
    site, nearest, diagonal = (normal(*axes, 2, *psi.shape, seed=len(axes)) for axes in ((), (2, 4), (2, 2, 6)))
    narrow = (site * psi).sum(1)
    for side, mu in np.ndindex(2, 4):
        narrow += (nearest[side, mu] * psi.roll(2 * side - 1, 1 + mu)).sum(1)
    wide, planes = narrow.clone(), [(1, 2), (1, 3), (1, 4), (2, 3), (2, 4), (3, 4)]
    for a, b, plane in np.ndindex(2, 2, 6):
        wide += (diagonal[a, b, plane] * psi.roll((2 * a - 1, 2 * b - 1), planes[plane])).sum(1)

    def work():
        v, s, n, d, *wanted = (box_of(t, grid).to(device) for t in (psi, site, nearest, diagonal, narrow, wide))
        assert distance(call(qcu.applyMultigridCoarseDslashQcu, v, v, n, s, grid=grid), wanted[0]) < 1e-14
        assert distance(call(qcu.applyMultigridCoarseDslashWideQcu, v, v, s, n, d, grid=grid), wanted[1]) < 1e-14

    on_ranks(grid, work)


def test_ranks_agree_with_one(fields):
    U, b = fields
    grid = (1, 1, 2, 2)

    def results(U, b, **settings):
        return (
            call(qcu.applyWilsonDslashQcu, b[0], b[0], U, parity=1, **settings),
            call(qcu.applyGaussGaugeQcu, U, **settings),
        )

    def work():
        for mine, whole in zip(results(box_of(U, grid), box_of(b, grid), dims=(4, 8, 4, 4), grid=grid), expected):
            assert distance(mine, box_of(whole, grid)) < 1e-14

    expected = results(U, b)
    on_ranks(grid, work)


def test_hdf5_fields_are_written_and_read_by_boxes(tmp_path):
    field, path = normal(4, 3, 2, 4, 6, 8), tmp_path / "field.h5"

    def work():
        mine = box_of(field, tools.give_grid_size())
        tools.gridoooxyzt2hdf5oooxyzt(mine, path, field.shape[-4:])
        assert torch.equal(tools.hdf5oooxyzt2gridoooxyzt(path, field.shape[-4:], "cpu"), mine)
        return tools.give_grid_size()

    assert on_ranks(4, work)[0] == [1, 1, 2, 2]
    assert torch.equal(tools.load_tensor_h5(path), field)
    with pytest.raises(qs.InputError, match="has shape"):
        tools.hdf5oooxyzt2gridoooxyzt(path, [2, 4, 6, 4], "cpu")


def test_schur_operators_on_threads(fields):
    U, b = fields
    blocks, argv, together = clovers(U), torch.tensor([MASS, 0, 0], dtype=torch.float64), threading.Barrier(2)
    expected = [call(qcu.applyCloverBistabCgDslashQcu, psi, psi, U, *blocks).flatten(0, 1) for psi in b]

    def work(thread):
        operator = CudaSchurOp(argv, U, *blocks)
        together.wait()
        assert all(torch.equal(operator.matvec(b[thread].flatten(0, 1)), expected[thread]) for _ in range(10))
        operator.release()
        with pytest.raises(qs.InputError, match="no context"):
            operator.matvec(b[thread])

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))


def test_multi_gpu_multigrid_in_single_precision(device):
    driver = MultiGpuMultigrid(DIMS, nthreads=2, device_ids=[0] * (device == "cuda"), verbose=False)
    threads = driver.solve()["threads"]
    assert driver.verify_consistency()["all_pass"]
    for thread in threads:
        assert (thread["mg_solver"], thread["ref_solver"]) == ("multigrid", "bicgstab")
        assert 0 < distance(thread["mg"], thread["ref"]) < 1e-6


def test_a_lattice_too_small_for_multigrid_says_what_ran():
    with pytest.warns(UserWarning, match="bicgstab ran in place of multigrid"):
        (thread,) = MultiGpuMultigrid((2, 2, 2, 2), nthreads=1, device_ids=[], verbose=False).solve()["threads"]
    assert thread["mg_solver"] == "bicgstab"


def test_the_names_that_pyqcus_scripts_use():
    a, b = normal(4, 3, 2, 4, 2, 4), normal(4, 3, 2, 4, 2, 4, seed=2)
    assert (define.rank, define.size) == (0, 1)
    assert torch.equal(tools.poooxyzt2oooxyzt(input_array=tools.oooxyzt2poooxyzt(input_array=a)), a)

    def work():
        mine, other = (box_of(field, (1, 2, 1, 1)) for field in (a, b))
        assert complex(tools.vdot(a=mine, b=other)) == pytest.approx(complex((a.conj() * b).sum()))
        assert tools.norm(mine) == pytest.approx(float(torch.linalg.vector_norm(a)))

    on_ranks((1, 2, 1, 1), work)
