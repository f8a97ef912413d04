import weakref

import h5py
import numpy as np
import oracle
import pytest
from oracle import error

import quarkstream as qs
from quarkstream.devices.blocks import Rows
from quarkstream.devices.cpu.device import CpuDevice
from quarkstream.lattice import blas
from quarkstream.solvers.multigrid.dense import orthonormalise
from quarkstream.solvers.multigrid.plan import plan_levels, setup_bytes, within_memory

DIMS = (8, 4, 4, 8)
LIGHT = {"kappa": 0.136, "csw": 1.769}


@pytest.fixture(scope="module")
def links():
    return qs.heatbath(qs.unit_gauge(qs.Lattice(DIMS, "cpu")), 5.9, 40, 1).to_numpy()


def operator(links, device, **parameters):
    return qs.WilsonClover(qs.GaugeField.from_numpy(links, device), **(parameters or LIGHT))


def noise(D, columns=2):
    return qs.Spinor.from_numpy(oracle.spinor(D.lattice.dims, columns=columns), D.lattice.device)


def solve_and_check(D, solver, most_iterations, columns=2, **options):
    source = noise(D, columns)
    solution = D.solve(source, solver=solver, **options)
    assert ((D @ solution - source).norm2() / source.norm2()).max() <= 1e-20
    assert (D.last_solve.solver, D.last_solve.notes) == ("multigrid", [])
    # The bound is for a smoother of degree 8. A GPU's default is a cheaper one.
    setup = solver if isinstance(solver, qs.Multigrid) else qs.Multigrid.of(D)
    assert D.last_solve.iterations * setup.plan[0].smoothing <= most_iterations * 8
    return solution


def test_one_setup_serves_masses_twists_and_the_adjoint(device, links):
    D = operator(links, device)
    solution = solve_and_check(D, "multigrid", 22).to_numpy()
    assert error(oracle.dirac(links, solution, D.mass, 1.769), noise(D).to_numpy()) <= 1e-10
    setup = qs.Multigrid.of(D)
    for other in (D.with_mass(kappa=0.13), D.with_mass(twisted_mass=0.02), D.with_mass(twisted_mass=0.02).adjoint):
        solve_and_check(other, "multigrid", 22)
        assert qs.Multigrid.of(other) is setup


@pytest.mark.parametrize("blocks", [[(2, 2, 2, 2), (2, 1, 1, 2)], [(2, 2, 2, 2), (1, 1, 1, 2), (2, 1, 1, 1)]])
def test_three_and_four_levels(device, links, blocks):
    D = operator(links, device)
    solve_and_check(D, qs.Multigrid(D, blocks=blocks, vectors=8, setup_iterations=32), 25)


@pytest.mark.parametrize(("difference", "passes"), [(1e-2, 2), (0, 3)])
def test_nearly_or_wholly_parallel_vectors_become_orthonormal(device, difference, passes):
    device, blocks = qs.get_device(device), 6
    given = oracle.normal((blocks, 384, 1)) + difference * oracle.normal((blocks, 384, 24), 1)
    given = (given * np.exp(1j * np.arange(24))).astype(np.complex64)
    vectors = Rows.of(device, device.asarray(given.copy()))
    orthonormalise(vectors, blocks, passes)
    basis = device.to_host(vectors.matrix(blocks, -1))
    overlaps = np.linalg.eigvalsh(basis.conj().swapaxes(1, 2) @ basis)
    assert abs(overlaps - 1).max() < 1e-2
    assert error(basis @ (basis.conj().swapaxes(1, 2) @ given), given) < 1e-2


@pytest.mark.parametrize("blocks", [None, [(2, 2, 2, 2), (2, 1, 1, 2)]])
def test_a_link_that_is_not_a_number_stops_the_set_up(device, links, blocks):
    D = operator(links, device)
    D.links(D.lattice.device.fastest, 8).matrices.data[:8] = np.nan
    with pytest.raises(qs.ConvergenceError, match="vanish or overflow"):
        qs.Multigrid(D, blocks=blocks, vectors=8)


def test_coarsest_level_too_large_to_invert(device, links, monkeypatch):
    monkeypatch.setattr("quarkstream.solvers.multigrid.hierarchy.DENSE_LIMIT", 0)
    D = operator(links, device)
    solve_and_check(D, qs.Multigrid(D, blocks=[(2, 2, 2, 2)], vectors=8), 25)


@pytest.mark.parametrize(("dims", "roughness"), [((6, 2, 10, 14), 0.3), ((6, 6, 6, 6), 0.3), ((4, 4, 4, 4), 0.0)])
def test_uneven_blocks_and_a_free_field(device, dims, roughness):
    solve_and_check(operator(oracle.links(dims, roughness=roughness), device, mass=-0.5 * roughness), "multigrid", 20)


@pytest.mark.parametrize("dims", [(6, 10, 14, 36), (32, 32, 32, 64), (48, 48, 48, 96), (96, 96, 96, 192), (2, 2, 4, 4)])
def test_automatic_plan_has_even_levels_and_a_small_last_one(dims):
    plan = plan_levels(qs.Lattice(dims, "cpu"))
    assert 1 <= len(plan) <= 3
    assert all(extent % 2 == 0 for step in plan for extent in step.dims)
    assert plan[-1].unknowns <= 8192


def test_diagnosis_exposes_a_useless_coarse_space(device, links):
    D = operator(links, device)
    good, poor = (qs.Multigrid(D, setup_iterations=count).diagnose(D, 2) for count in (64, 1))
    assert good.contraction < 0.5 < 0.7 < poor.contraction
    assert good.vector_residuals[0] < poor.vector_residuals[0]
    assert set(good.cycle_seconds) == {"level 0: restrict", "level 0: prolong", "level 0: smooth", "level 1: solve"}
    early = qs.Multigrid(D, setup_tolerance=0.5)
    assert good.vector_residuals[0] < early.vector_residuals[0] < 0.5


def test_saved_setup_serves_only_its_own_gauge_field(device, links, tmp_path):
    D, path = operator(links, device), tmp_path / "setup.h5"
    setup = qs.Multigrid(D, blocks=[(2, 2, 2, 2), (2, 1, 1, 2)], vectors=8, setup_iterations=32)
    setup.save(path)
    again = operator(links, "cpu")
    assert qs.Multigrid.load(path, again).plan == qs.Multigrid.load(path, operator(links, device)).plan == setup.plan
    solve_and_check(again, "multigrid", 25)
    assert again.last_solve.setup_seconds < 0.01
    saved, kept = (s.hierarchy.fine.basis().to_numpy() for s in (setup, qs.Multigrid.of(again)))
    assert error(kept, saved) < 5e-3  # so both parities came back, and were orthonormal
    changed = links.copy()
    changed[2, 1, 1, 1, 1] = changed[0, 0, 0, 0, 0]
    other = operator(changed, device)
    with pytest.raises(qs.InputError, match="another gauge field"):
        qs.Multigrid.load(path, other)
    with pytest.raises(qs.InputError, match="another gauge field"):
        other.solve(noise(other), solver=setup)
    for level in ("level0", "level1"):
        setup.save(path)
        with h5py.File(path, "r+") as file:
            file[level][0] = np.full_like(file[level][0], np.nan)
        with pytest.raises(qs.InputError, match="not all finite"):
            qs.Multigrid.load(path, D)
    with h5py.File(path, "r+") as file:
        file["level1"].attrs["vectors"] = 16
    with pytest.raises(qs.InputError, match="do not fit its levels"):
        qs.Multigrid.load(path, D)
    with pytest.raises(qs.InputError, match="no folder"):
        setup.save(tmp_path / "missing" / "setup.h5")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(qs.InputError, match="cannot read"):
        qs.Multigrid.load(path, D)


def test_auto_sets_multigrid_up_only_where_it_pays(links):
    heavy, light = operator(links, "cpu", kappa=0.11, csw=1.769), operator(links, "cpu")
    heavy.solve(noise(heavy, 12))
    assert (heavy.last_solve.solver, heavy.last_solve.setup_seconds) == ("bicgstab", 0)
    light.solve(noise(light, 12))
    assert light.last_solve.notes[0].startswith("left BiCGStab")
    assert light.last_solve.setup_seconds > 0
    solve_and_check(light, "auto", 22)


def test_auto_tries_no_bicgstab_on_a_quark_that_is_plainly_light(links):
    """With many batches to come, the set-up pays even on this lattice."""
    heavy, light = operator(links, "cpu", kappa=0.12, csw=1.769), operator(links, "cpu")
    for D in (heavy, light):
        source = noise(D, 48)
        assert ((D @ D.solve(source, batch=12) - source).norm2() / source.norm2()).max() <= 1e-20
    assert (heavy.last_solve.solver, heavy.last_solve.notes) == ("bicgstab", [])
    assert (light.last_solve.solver, light.last_solve.notes) == ("multigrid", ["multigrid is expected to be faster"])


def turned(links, seed):
    return oracle.links(DIMS, seed, roughness=0.02) @ links


@pytest.mark.parametrize("options", [{}, {"blocks": [(2, 2, 2, 2), (2, 1, 1, 2)], "vectors": 8}])
def test_a_refreshed_setup_is_as_good_as_a_new_one(device, links, options):
    first = operator(links, device)
    setup = qs.Multigrid(first, **options)
    for step in range(4):
        D = operator(links := turned(links, step), device)
        setup.refresh(D)
    solve_and_check(D, "multigrid", 25)
    refreshed = D.last_solve.iterations
    assert qs.Multigrid.of(D) is setup
    solve_and_check(D, qs.Multigrid(D, **options), 25)
    assert refreshed <= D.last_solve.iterations + 1
    with pytest.raises(qs.InputError, match="another gauge field"):
        first.solve(noise(first), solver=setup)
    with pytest.raises(qs.InputError, match="clover term"):
        setup.refresh(operator(links, device, kappa=0.13, csw=1.0))


def test_a_setup_follows_links_that_change_in_place_only_when_that_pays(device, links):
    D = operator(links, device)
    solve_and_check(D, "multigrid", 22)
    setup = qs.Multigrid.of(D)
    blas.copy(D.U, qs.GaugeField.from_numpy(turned(links, 0), device))
    solve_and_check(D, "multigrid", 25)
    assert setup.is_stale(D)
    other = oracle.gauge_transform(links, oracle.su3(DIMS[::-1], 5))  # the old vectors are useless here
    blas.copy(D.U, qs.GaugeField.from_numpy(other, device))
    solution = D.solve(noise(D), solver="multigrid").to_numpy()
    assert error(oracle.dirac(other, solution, D.mass, 1.769), noise(D).to_numpy()) <= 1e-10
    assert D.last_solve.solver == "multigrid" and not setup.is_stale(D)


def test_supercritical_mass_still_ends_in_the_right_answer(device):
    D = operator(oracle.links((4, 4, 4, 4), roughness=0.4), device, mass=-2.5)
    source = noise(D)
    assert error((D @ D.solve(source, solver="multigrid")).to_numpy(), source.to_numpy()) <= 1e-10


def test_failed_multigrid_hands_narrower_batches_to_bicgstab(links, monkeypatch):
    device = CpuDevice()
    D = operator(links, device)
    source = noise(D, 4)
    qs.Multigrid.of(D)
    D.links(qs.F64, 4)  # so that the memory below is all for the batches
    monkeypatch.setattr("quarkstream.solvers.strategy._too_slow", lambda *_: "it is stopped")
    monkeypatch.setattr(device, "free_bytes", lambda: 1800 * np.prod(DIMS))
    solution = D.solve(source, solver="multigrid")
    assert (D.last_solve.solver, D.last_solve.notes[-1]) == ("bicgstab", "multigrid failed at this mass")
    assert qs.Multigrid.of(D).scratch_bytes() == 0
    assert ((D @ solution - source).norm2() / source.norm2()).max() <= 1e-20


def test_short_memory_means_smaller_batches_or_a_refusal(links, monkeypatch):
    device = CpuDevice()
    D = operator(links, device)
    whole = solve_and_check(D, "multigrid", 22, columns=4).to_numpy()
    checks = len(D.last_solve.history)
    monkeypatch.setattr(device, "free_bytes", lambda: 1500 * np.prod(DIMS))
    assert error(solve_and_check(D, "multigrid", 22, columns=4).to_numpy(), whole) < 1e-7
    assert len(D.last_solve.history) > 1.5 * checks
    with pytest.raises(qs.OutOfMemoryError, match=r"set-up on 8x4x4x8 needs .* GB"):
        qs.Multigrid(D)
    monkeypatch.setattr(device, "free_bytes", lambda: 1000)
    with pytest.raises(qs.OutOfMemoryError, match=r"needs .* GB"):
        D.solve(noise(D))


def test_a_solve_after_the_set_up_stays_within_the_memory(links, monkeypatch):
    device, held = CpuDevice(), weakref.WeakValueDictionary()
    D = operator(links, device)
    source, allocate, limit = noise(D, 4), device.empty, 3400 * np.prod(DIMS)
    qs.Multigrid.of(D)

    def empty(length, dtype):
        array = allocate(length, dtype)
        held[id(array.base)] = array.base
        assert device.free_bytes() > 0
        return array

    monkeypatch.setattr(device, "empty", empty)
    monkeypatch.setattr(device, "free_bytes", lambda: limit - sum(array.nbytes for array in held.values()))
    D.solve(source, solver="multigrid")
    assert D.last_solve.solver == "multigrid"


def test_short_memory_means_fewer_vectors(links, monkeypatch):
    device = CpuDevice()
    D = operator(links, device)
    needed = setup_bytes(D, plan_levels(D.lattice))
    monkeypatch.setattr(device, "free_bytes", lambda: 0.95 * needed)
    with pytest.raises(qs.OutOfMemoryError):
        qs.Multigrid(D, vectors=24)
    solve_and_check(D, "multigrid", 30, columns=2)
    assert qs.Multigrid.of(D).plan[0].vectors == 16


def test_vectors_give_way_to_a_good_batch(links, monkeypatch):
    device = CpuDevice()
    D = operator(links, device)
    plan = plan_levels(D.lattice)
    monkeypatch.setattr(device, "free_bytes", lambda: 1.1 * setup_bytes(D, plan))
    for columns, vectors in ((1, 24), (100, 16)):
        monkeypatch.setattr("quarkstream.solvers.multigrid.plan._GOOD_BATCH", columns)
        assert within_memory(D, plan)[0].vectors == vectors


@pytest.mark.parametrize(
    "options",
    [{"levels": 5}, {"vectors": 10}, {"blocks": [(1, 1, 1, 1)]}, {"smoothing": [1, 2]}, {"blocks": (4, 4, 4, 4)}],
)
def test_bad_options(links, options):
    with pytest.raises(qs.InputError):
        qs.Multigrid(operator(links, "cpu"), **options)
