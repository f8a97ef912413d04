"""Conjugate gradients for D†D + shift, with every shift in one Krylov space (Jegerlehner, hep-lat/9612014)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from quarkstream import progress
from quarkstream.arguments import real_number, require_type, whole_number
from quarkstream.devices import Kernel, Scalars
from quarkstream.dirac.wilson import QuarkField, WilsonClover, dirac
from quarkstream.errors import ConvergenceError, InputError
from quarkstream.kernel.algebra import norm2, where
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, blas
from quarkstream.solvers.sources import source_norms

_BETWEEN_CHECKS = 8  # iterations that the device runs without the host


class _Sums(NamedTuple):
    """For each column. A column whose |r|² has reached `target` stands still."""

    curvature: Any  # p† (D†D + shift) p
    squared: Any  # |r|²
    next_squared: Any
    target: Any
    inertia: Any  # beta / alpha of the previous iteration

    def quotient(self, x: Site, numerator: Any, denominator: Any) -> Any:
        return where(self.squared[x] > self.target[x], numerator / denominator, 0)

    def alpha(self, x: Site) -> Any:
        return self.quotient(x, self.squared[x], self.curvature[x])


@Kernel
def _forward(x: Site, Dp: Any, site_term: Any, links: Any, p: Any, shift: Any, curvature: Any, adjoint: bool) -> None:
    Dp[x] = result = dirac(x, site_term, links, p, adjoint)
    curvature.accumulate(norm2(result) + shift * norm2(p[x]))


@Kernel
def _backward(
    x: Site, r: Any, site_term: Any, links: Any, Dp: Any, p: Any, shift: Any, sums: _Sums, adjoint: bool
) -> None:
    product = dirac(x, site_term, links, Dp, not adjoint) + p[x] * shift
    r[x] = result = r[x] - product * sums.alpha(x)
    sums.next_squared.accumulate(norm2(result))


@Kernel
def _shift_coefficients(x: Site, coefficients: Any, sums: _Sums, excess: Any) -> None:
    """A shifted residual is zeta r. The recurrence is for the ratio of successive zetas, which cannot underflow."""
    alpha, beta = sums.alpha(x), sums.quotient(x, sums.next_squared[x], sums.squared[x])
    zeta, ratio = coefficients[x][:2]
    ratio = 1 / (1 + alpha * (excess + sums.inertia[x] * (1 - ratio)))
    coefficients[x] = zeta * ratio, ratio, alpha * ratio, beta * ratio * ratio


@Kernel
def _advance(x: Site, solution: Any, p: Any, r: Any, coefficients: Any) -> None:
    zeta, _, alpha, beta = coefficients[x]
    solution[x] = solution[x] + p[x] * alpha
    p[x] = r[x] * zeta + p[x] * beta


@Kernel
def _next_iteration(x: Site, sums: _Sums) -> None:
    sums.inertia[x] = sums.quotient(x, sums.next_squared[x] * sums.curvature[x], sums.squared[x] ** 2)
    sums.squared[x] = sums.next_squared[x]


def _iterate(
    D: WilsonClover, r: Field, shifts: Sequence[float], solutions: Sequence[Field], target: np.ndarray, limit: int
) -> int:
    """Add (D†D + shift)⁻¹ r to each solution, until the iterated |r|² meet `target`. Shifts ascend; r is used up."""
    device, start = r.device, r.norm2()
    operator, Dp, directions = (D.site_term, D.links(F64, r.columns)), r.like(), [r.copy() for _ in shifts]
    sums = _Sums(*(Scalars(device, r.columns).set(value) for value in (0, start, 0, target, 0)))
    coefficients = [Scalars(device, r.columns, Element((4,), False)).set(1) for _ in shifts]
    active, recorded, iterations = len(shifts), 0, 0
    while True:
        squared = sums.squared.get()
        while active and not np.any(coefficients[active - 1].get()[:, 0] ** 2 * squared > target):
            active -= 1  # larger shifts finish first
        if not active or iterations >= limit:
            return iterations
        left = squared > target
        progress.report(
            "multi-shift CG", np.min(np.log(squared[left] / start[left]) / np.log(target[left] / start[left]))
        )
        if active != recorded:
            recorded = active
            with device.record() as iteration:
                _forward(Dp, *operator, directions[0], shifts[0], sums.curvature, D.is_adjoint)
                _backward(r, *operator, Dp, directions[0], shifts[0], sums, D.is_adjoint)
                for shift, solution, p, factors in zip(shifts[:active], solutions, directions, coefficients):
                    _shift_coefficients(factors, sums, shift - shifts[0])
                    _advance(solution, p, r, factors)
                _next_iteration(sums)
        for _ in range(min(_BETWEEN_CHECKS, limit - iterations)):
            iteration()
            iterations += 1


def _check(shifts: Sequence[float], tol: float) -> list[float]:
    values = np.asarray(shifts)
    if (
        values.ndim != 1
        or not values.size
        or values.dtype.kind not in "iuf"
        or not all(0 <= v < np.inf for v in values)
    ):
        raise InputError(f"shifts must be a list of finite numbers, zero or more, not {shifts!r}")
    if not 0 < real_number("tol", tol, 0, 1) < 1:
        raise InputError(f"tol must be between 0 and 1, not {tol!r}")
    return list(map(float, values))


def multishift_cg(
    D: WilsonClover, source: QuarkField, shifts: Sequence[float], tol: float = 1e-10, *, max_iterations: int = 100_000
) -> list[QuarkField]:
    """(D†D + shift)⁻¹ source for each shift, in double precision, for about the operator cost of the smallest.

    `tol` bounds the true relative residual of every shift and column, or this raises.
    """
    require_type(D, WilsonClover, "multishift_cg")
    D.check(source)
    shifts, max_iterations = _check(shifts, tol), whole_number("max_iterations", max_iterations, 1, 2**63)
    fields = 2 * len(shifts) + 3
    source.device.require(fields * 192 * source.columns * source.sites.count, f"CG with {len(shifts)} shifts")
    r = source.copy(F64)
    norms = source_norms(r) ** 2
    solutions = [type(r).zeros(r.sites, r.element, F64, r.columns) for _ in shifts]
    order, target = np.argsort(shifts), (0.8 * max(tol, 1e-17)) ** 2 * norms
    used = _iterate(D, r, [shifts[i] for i in order], [solutions[i] for i in order], target, max_iterations)

    for shift, solution in zip(shifts, solutions):
        previous = np.inf
        while True:
            blas.combine(r, [(1, source), (-1, D.adjoint @ (D @ solution)), (-shift, solution)])
            residual = np.sqrt(np.max(r.norm2() / np.where(norms > 0, norms, 1)))
            if residual <= tol:
                break
            if used >= max_iterations or not residual < 0.8 * previous:
                progress.report("multi-shift CG", 1)
                raise ConvergenceError(
                    f"multi-shift CG reached a residual of {residual:.2e}, not {tol:.2e}, "
                    f"for the shift {shift:g} in {used} iterations"
                )
            # Rounding has parted the iterated residual from the true one, so this shift goes on alone.
            previous = residual
            used += _iterate(D, r, [shift], [solution], target / 4, max_iterations - used)
    progress.report("multi-shift CG", 1)
    return solutions
