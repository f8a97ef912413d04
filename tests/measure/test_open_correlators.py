"""On an open field, sources keep off the edges and correlators do not wrap."""

import numpy as np
import oracle
import pytest

import quarkstream as qs
from quarkstream.measure.slices import occupied_times

DIMS, ORIGIN, MOMENTA = (4, 2, 2, 8), (1, 0, 1, 4), [(0, 0, 0), (1, 0, 0)]


@pytest.fixture
def S(device):
    values = oracle.normal((*DIMS[::-1], 4, 4, 3, 3))
    values[[0, -1]] = 0
    return qs.Propagator.from_numpy(values, device)


def test_sources_keep_off_the_edges(device):
    U = qs.unit_gauge(qs.Lattice(DIMS, device), boundary="open")
    assert occupied_times(qs.point_source(U)) == [4]
    assert occupied_times(qs.point_source(qs.unit_gauge(U.lattice))) == [0]
    for everywhere in (qs.noise_source(U, seed=1), qs.momentum_source(U, None, (1, 0, 0))):
        assert occupied_times(everywhere) == [1, 2, 3, 4, 5, 6]
    for make in (lambda: qs.wall_source(U, 0), lambda: qs.point_source(U, (0, 0, 0, 7))):
        with pytest.raises(qs.InputError, match="live on 1 to 6"):
            make()


@pytest.mark.parametrize("contraction", [qs.meson, qs.nucleon, qs.three_point])
def test_correlators_keep_the_lattices_time_and_their_sign(S, contraction):
    found = contraction(S, S, momenta=MOMENTA, origin=ORIGIN)
    assert np.array_equal(found, contraction(S, S, momenta=MOMENTA, origin=(*ORIGIN[:3], 0)))
    assert not found[..., [0, -1]].any()


def test_a_sink_before_the_source_crosses_no_boundary(S):
    source = qs.nucleon_sequential_source(S, S, 2, "down", origin=ORIGIN)
    assert qs.three_point(source, S, ["1"])[0, 2] == pytest.approx(qs.nucleon(S, S, origin=ORIGIN)[2], rel=1e-12)
    with pytest.raises(qs.InputError, match="the sink is on time slice 7"):
        qs.meson_sequential_source(S, 7)


def test_the_charge_of_a_nucleon_that_runs_backwards_leaves_through_no_edge(device):
    U = qs.random_gauge(qs.Lattice(DIMS, device), 0.2, seed=1, boundary="open")
    D = qs.WilsonClover(U, mass=0.3, csw=1.0, cf=0.9)
    S = D.solve(qs.point_source(U, ORIGIN), tol=1e-13)
    sequential = D.solve(qs.nucleon_sequential_source(S, S, 2, "up", "negative", origin=ORIGIN), tol=1e-13)
    charge = qs.conserved_current(sequential, S, D, 3, origin=ORIGIN) / qs.nucleon(S, S, "negative", origin=ORIGIN)[2]
    assert charge == pytest.approx([0, 0, -2, -2, 0, 0, 0, 0], abs=1e-9)


def test_quarks_that_are_shifted_in_time_keep_the_lattices_time(device):
    U = qs.random_gauge(qs.Lattice(DIMS, device), 0.2, seed=1, boundary="open")
    S = qs.WilsonClover(U, mass=0.3).solve(qs.point_source(U, ORIGIN))
    ahead = qs.covariant_shift(qs.Propagator.from_numpy(S.to_numpy(), device), U, "t")
    for moved in (ahead, qs.gaussian_smear(np.eye(4) @ ahead, U, 1.0), U[3] @ qs.shift(S, "t")):
        expected = qs.slice_sums(qs.trace(moved @ qs.adjoint(S)))
        assert qs.meson(S, moved, origin=ORIGIN) == pytest.approx(expected)
        assert np.array_equal(qs.nucleon(moved, S, origin=ORIGIN), qs.nucleon(moved, S))
