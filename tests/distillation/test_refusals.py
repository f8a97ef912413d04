import numpy as np
import oracle
import pytest

import quarkstream as qs
from quarkstream import baryon_operator, meson_operator, two_pions

DIMS = (2, 2, 4, 4)
PION, UP, DOWN = meson_operator("d", "u"), (0, 0, 1), (0, 0, -1)
NEUTRAL = meson_operator("u", "u") - meson_operator("d", "d")


class NeverSolved(qs.WilsonClover):
    def solve(self, *arguments, **options):
        raise AssertionError("a refusal must come before the first solve")


def field(seed=0, roughness=None, dims=DIMS):
    return qs.GaugeField.from_numpy(oracle.links(dims, seed, roughness), "cpu")


@pytest.fixture(scope="module")
def modes():
    return qs.laplacian_eigenpairs(qs.stout_smear(field(), 0.12, 10, "xyz"), 3)


@pytest.mark.parametrize(
    ("operators", "cause"),
    [
        ([PION, meson_operator("u", "d")], "0 and operator 1 differ in flavour"),
        ([PION + baryon_operator("u", "d", "u")], "the terms of operator 0 differ in flavour"),
        ([PION, meson_operator("d", "u", "g5", UP)], r"momentum: \(0, 0, 0\) and \(0, 0, 1\)"),
        ([PION, meson_operator("d", "u", "1")], "parity"),
        ([meson_operator("d", "u", "gx"), meson_operator("d", "u", "gy")], "mirror"),
        ([meson_operator("d", "u", "gx g5"), meson_operator("d", "u", "gy gz")], "G-parity"),
        ([meson_operator("d", "u", "gx"), two_pions(1, UP, DOWN)], "mirror"),
        ([baryon_operator("u", "d", "u", parity=sign) for sign in (1, -1)], "parity"),
        ([baryon_operator("u", "d", "u", spin=spin) for spin in (0, 1)], "differ in"),
        ([NEUTRAL, meson_operator("u", "u") + meson_operator("d", "d")], "G-parity"),
        ([two_pions(0), 2 * PION * meson_operator("u", "d") - NEUTRAL * NEUTRAL], "isospin"),
        ([two_pions(1)], "is zero"),
        ([meson_operator("u", "s")], "flavour 's', but the quarks are u, d"),
        ([meson_operator("d", "u", derivative="x")], "links=U"),
        (["pion"], "meson_operator"),
        ([], "meson_operator"),
    ],
)
def test_operators(modes, operators, cause):
    D = NeverSolved(field(), mass=0.3)
    with pytest.raises(qs.InputError, match=cause):
        qs.Distillation(modes, {"u": D, "d": D}).correlators(operators, 0)


def test_actions_and_modes_that_do_not_belong_together(modes):
    for D, time, cause in [
        (NeverSolved(field(seed=1), mass=0.3), 0, "another gauge field"),
        (NeverSolved(field(dims=(2, 2, 2, 4)), mass=0.3), 0, "the modes are on"),
        (NeverSolved(field(), mass=0.3, boundary=(1, 1, -1, -1)), 0, "spatial phases"),
        (NeverSolved(field(), mass=0.3), 4, "from 0 to 3"),
        (NeverSolved(field(), mass=0.3).even_odd, 0, "an action with spin"),
    ]:
        with pytest.raises(qs.InputError, match=cause):
            qs.perambulator(D, modes, time)
    with pytest.raises(qs.InputError, match="laplacian_eigenpairs"):
        qs.perambulator(D, modes.vectors, 0)


def test_perambulators_from_elsewhere(modes):
    U = field()
    D, twisted = qs.WilsonClover(U, mass=0.3), qs.WilsonClover(U, mass=0.3, twisted_mass=0.1)
    tau, nearby = qs.perambulator(D, modes, 0), qs.WilsonClover(qs.stout_smear(U, 0.001), mass=0.3)
    rephased = qs.laplacian_eigenpairs(qs.stout_smear(U, 0.12, 10, "xyz"), 3, seed=1)
    rephased.vectors[1] = modes.vectors[1] * 1j
    for given, operator, time, cause in [
        ([qs.perambulator(D, rephased, 0)], PION, 0, "another basis"),
        ([tau, qs.perambulator(nearby, modes, 1)], PION, 0, "different gauge fields"),
        ([tau, qs.perambulator(D.with_mass(mass=0.4), modes, 1)], PION, 0, "different actions"),
        ([np.array(tau)], PION, 0, "their origin"),
        ([tau], PION, 1, "no perambulator for u from time 1"),
        ([tau], two_pions(0), 0, "annihilation needs"),
        ([qs.perambulator(twisted, modes, 0)], PION, 0, "D.adjoint"),
    ]:
        with pytest.raises(qs.InputError, match=cause):
            qs.Distillation(modes, {"u": given, "d": given}).correlators([operator], time)


def test_work_that_does_not_fit(modes, monkeypatch):
    D = NeverSolved(field(), mass=0.3)
    space = qs.Distillation(modes, {"u": D, "d": D})
    monkeypatch.setattr(type(D.U.device), "free_bytes", lambda self: 10_000)
    with pytest.raises(qs.OutOfMemoryError, match="contracting 3 vectors"):
        space.correlators([baryon_operator("u", "d", "u")])
    with pytest.raises(qs.OutOfMemoryError, match="a perambulator"):
        qs.perambulator(D, modes, 0)
