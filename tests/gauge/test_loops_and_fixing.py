import numpy as np
import oracle
import pytest
from gauge_oracle import divergence, path, trace
from threaded import on_ranks

import quarkstream as qs

DIMS = (4, 6, 4, 6)
LINKS = oracle.links(DIMS, roughness=0.3)


@pytest.fixture
def U(device):
    return qs.GaugeField.from_numpy(LINKS, device)


@pytest.mark.parametrize("mu", [0, 3])
def test_polyakov_loop(U, mu):
    expected = trace(path(LINKS, [(mu, 1)] * DIMS[mu])).mean() / 3
    assert qs.polyakov_loop(U, "xyzt"[mu]) == pytest.approx(expected, abs=1e-14)


@pytest.mark.parametrize("grid", [(1, 1, 1, 2), (2, 2, 1, 1), (1, 2, 1, 3)])
def test_polyakov_loops_on_unequal_boxes(grid):
    def loops():
        U = qs.GaugeField.from_numpy(LINKS, "cpu")
        return [qs.polyakov_loop(U, direction) for direction in "yt"]

    expected = [trace(path(LINKS, [(mu, 1)] * DIMS[mu])).mean() / 3 for mu in (1, 3)]
    assert np.allclose(on_ranks(grid, loops), expected, rtol=0, atol=1e-14)


def test_wilson_loops(U):
    loops = qs.wilson_loops(U, 3, 4)
    assert loops.shape == (4, 5)
    assert loops[1, 1] == pytest.approx(qs.plane_plaquettes(U)[[2, 4, 5]].mean(), abs=1e-14)
    for r, t in ((0, 2), (2, 0), (1, 3), (2, 1), (3, 4)):
        rectangles = [path(LINKS, [(i, 1)] * r + [(3, 1)] * t + [(i, -1)] * r + [(3, -1)] * t) for i in range(3)]
        assert loops[r, t] == pytest.approx(trace(rectangles).real.mean() / 3, abs=1e-14)


@pytest.mark.parametrize(("gauge", "directions"), [("coulomb", 3), ("landau", 4)])
def test_fixing_removes_the_divergence_by_a_gauge_transformation(device, gauge, directions):
    hidden = oracle.gauge_transform(LINKS, oracle.su3(DIMS[::-1], seed=2))
    U = qs.GaugeField.from_numpy(hidden, device)
    fixed = qs.fix_gauge(U, gauge, tol=1e-22).to_numpy()
    assert divergence(fixed, range(directions)) < 1e-22
    assert trace(fixed[:directions]).real.mean() > trace(LINKS[:directions]).real.mean()
    g = qs.fixing_transformation(U, gauge, tol=1e-22).to_numpy()
    assert abs(g @ oracle.dagger(g) - np.eye(3)).max() < 2e-15
    assert oracle.error(fixed, oracle.gauge_transform(hidden, g)) < 1e-15


def test_coulomb_gauge_meets_its_tolerance_on_each_slice(device):
    links = np.broadcast_to(np.eye(3, dtype=complex), (4, 64, 4, 4, 4, 3, 3)).copy()
    links[:, :2] = oracle.links((4, 4, 4, 2), roughness=0.6)
    U = qs.GaugeField.from_numpy(links, device)
    for tol in (1e-3, 1e-7, 1e-12, 1e-16):
        fixed = qs.fix_gauge(U, "coulomb", tol).to_numpy()
        assert max(divergence(fixed[:, [t]], range(3)) for t in range(64)) <= tol


def test_fixing_that_misses_its_tolerance_raises(U):
    with pytest.raises(qs.ConvergenceError, match="20 sweeps"):
        qs.fix_gauge(U, "landau", max_sweeps=20)
