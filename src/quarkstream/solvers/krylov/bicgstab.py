"""BiCGStab with a flexible right preconditioner."""

from typing import Any, NamedTuple

from quarkstream.devices import Kernel
from quarkstream.kernel.algebra import inner, norm2, where
from quarkstream.kernel.storage import COMPLEX, REAL
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, blas
from quarkstream.lattice.random import fill_with_signs
from quarkstream.solvers.krylov.method import REACH, Method, Preconditioner, Scaled, ratio
from quarkstream.solvers.operator import Operator


class _Coefficients(NamedTuple):
    rho: Any
    alpha: Any
    omega: Any
    beta: Any
    shadow_v: Any
    shadow_s: Any
    shadow_t: Any
    t_s: Any
    t2: Any
    r2: Any
    p2: Any


@Kernel
def _begin(x: Site, correction: Any, r: Any, shadow: Any, c: _Coefficients) -> None:
    correction[x] = 0
    c.rho.accumulate(inner(shadow[x], r[x]))
    c.r2.accumulate(norm2(r[x]))


def _finish_v(x: Site, product: Any, factor: Any, v: Any, shadow: Any, c: _Coefficients) -> None:
    v[x] = product = product * factor[x]
    c.shadow_v.accumulate(inner(shadow[x], product))


@Kernel
def _alpha(x: Site, c: _Coefficients) -> None:
    c.alpha[x] = ratio(c.rho[x], c.shadow_v[x])


@Kernel
def _half_step(x: Site, r: Any, v: Any, shadow: Any, c: _Coefficients) -> None:
    s = r[x] - v[x] * c.alpha[x]
    r[x] = s
    c.r2.accumulate(norm2(s))
    c.shadow_s.accumulate(inner(shadow[x], s))


def _finish_t(x: Site, product: Any, factor: Any, t: Any, s: Any, shadow: Any, c: _Coefficients) -> None:
    t[x] = product = product * factor[x]
    c.t_s.accumulate(inner(product, s[x]))
    c.t2.accumulate(norm2(product))
    c.shadow_t.accumulate(inner(shadow[x], product))


@Kernel
def _omega_and_beta(x: Site, c: _Coefficients) -> None:
    # A small omega would make the next rho inaccurate, so it is kept from falling (Sleijpen and van der Vorst).
    cosine = ratio(norm2(c.t_s[x]), c.t2[x] * c.r2[x]).sqrt()
    omega = ratio(c.t_s[x], c.t2[x]) * where(cosine < 0.7, ratio(0.7, cosine), 1)
    rho = c.shadow_s[x] - omega * c.shadow_t[x]
    c.beta[x] = ratio(rho, c.rho[x]) * ratio(c.alpha[x], omega)
    c.omega[x], c.rho[x] = omega, rho


@Kernel
def _full_step(x: Site, correction: Any, r: Any, p: Any, v: Any, t: Any, kp: Any, ks: Any, c: _Coefficients) -> None:
    correction[x] = (
        correction[x] + kp.vector[x] * (kp.factor[x] * c.alpha[x]) + ks.vector[x] * (ks.factor[x] * c.omega[x])
    )
    residual = r[x] - t[x] * c.omega[x]
    direction = residual + (p[x] - v[x] * c.omega[x]) * c.beta[x]
    r[x], p[x] = residual, direction
    c.r2.accumulate(norm2(residual))
    c.p2.accumulate(norm2(direction))


class BiCGStab(Method):
    name = "bicgstab"
    vectors = 5

    def __init__(self, M: Operator, preconditioner: Preconditioner | None = None, degree: int = 1) -> None:
        self.reach, self.products_per_iteration = REACH[M.precision], 2 * degree
        self.rhs, self.correction, self._p, v, t = (M.vector() for _ in range(5))
        r, p = self.rhs, self._p
        ones = None if preconditioner else M.scalars().set(1)
        # A random shadow residual does not break down on point sources, and one column serves all.
        self._shadow = shadow = Field.empty(r.sites, r.element, r.precision)
        fill_with_signs(shadow, seed=1)
        elements = (REAL if name.endswith("2") else COMPLEX for name in _Coefficients._fields)
        self._c = c = _Coefficients(*(M.scalars(element) for element in elements))
        self.residual2 = c.r2
        with M.device.record() as self._iteration:
            kp = preconditioner(p, c.p2) if preconditioner else Scaled(p, ones)
            M.apply(kp.vector, _finish_v, kp.factor, v, shadow, c)
            _alpha(c)
            _half_step(r, v, shadow, c)
            ks = preconditioner(r, c.r2) if preconditioner else Scaled(r, ones)
            M.apply(ks.vector, _finish_t, ks.factor, t, r, shadow, c)
            _omega_and_beta(c)
            _full_step(self.correction, r, p, v, t, kp, ks, c)

    def start(self, resume: bool) -> None:
        _begin(self.correction, self.rhs, self._shadow, self._c)
        if not resume:
            blas.copy(self._p, self.rhs)
            blas.copy(self._c.p2, self._c.r2)

    def advance(self) -> int:
        self._iteration()
        return 1
