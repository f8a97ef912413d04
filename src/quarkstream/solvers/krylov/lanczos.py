"""The Lanczos process on the device, in blocks of steps, and the shifted solutions that the host builds on it."""

from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Kernel, Scalars
from quarkstream.kernel.algebra import norm2
from quarkstream.kernel.ir import F32, F64, widest
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, blas
from quarkstream.solvers.krylov.method import HALF_NORM, ratio
from quarkstream.solvers.operator import Operator

SHIFTS_TOGETHER = 4


class _State(NamedTuple):
    """The vectors u are not normalised, which would take another pass. Their lengths stay near HALF_NORM."""

    length2: Any  # of the latest u
    curvature: Any  # u† A u
    inertia: Any  # times length2, the weight of the u before it
    factors: Any  # of A u, u and the one before, in the next u
    notes: Any  # for each step of a block: alpha, the length of u, and the factor of A u


@Kernel
def _prepare(x: Site, state: _State) -> None:
    length2 = state.length2[x]
    alpha, length = ratio(state.curvature[x], length2), length2.sqrt()
    scale = ratio(HALF_NORM, length * abs(alpha))
    state.factors[x] = scale, -scale * alpha, -scale * length2 * state.inertia[x]
    state.inertia[x] = ratio(1, scale * length2)
    state.notes[x] = [*state.notes[x][1:], [alpha, length, scale]]


def _extend(x: Site, product: Any, out: Any, u: Any, previous: Any, state: _State) -> None:
    factors = state.factors.to(widest([F32, x.precision]))[x]
    out[x] = value = product * factors[0] + u[x] * factors[1] + previous[x] * factors[2]
    state.length2.accumulate(norm2(value))


class Block(NamedTuple):
    """With axes [step, column]: A v = beta_before v_before + alpha v + beta v_next, where v = u / length."""

    alpha: np.ndarray
    beta: np.ndarray
    length: np.ndarray


class Lanczos:
    """For a positive operator, in its precision."""

    def __init__(self, A: Operator, steps: int) -> None:
        self.precision = A.precision
        self._u = u = [A.vector() for _ in range(steps + 2)]
        self.basis = u[1:-1]  # of the latest block
        factors, notes = A.scalars(Element((3,), False)), A.scalars(Element((steps, 3), False))
        self._state = state = _State(A.scalars(), A.scalars(), A.scalars(), factors, notes)
        with A.device.record() as self._block:
            for previous, latest, following in zip(u, u[1:], u[2:]):
                A.begin(latest, state.curvature)
                _prepare(state)
                A.complete(latest, _extend, following, latest, previous, state)

    def start(self, rhs: Field, norms: np.ndarray) -> None:
        scale = Scalars(rhs.device, rhs.columns).set(HALF_NORM / np.where(norms > 0, norms, 1))
        blas.combine(self._u[1], [(scale, rhs)])
        blas.norm2_into(self._u[1], self._state.length2, precision=F64)
        blas.clear(self._u[0])
        blas.clear(self._state.inertia)

    def follow(self, other: "Lanczos") -> None:
        """Go on where the latest block of `other` ended. That is this process itself, or one in another precision."""
        blas.copy(self._u[0], other._u[-2])
        blas.copy(self._u[1], other._u[-1])
        if other is not self:
            blas.copy(self._state.length2, other._state.length2)
            blas.copy(self._state.inertia, other._state.inertia)

    def advance(self) -> Block:
        self._block()
        alpha, length, scale = self._state.notes.get().T
        following = np.vstack([length[1:], np.sqrt(self._state.length2.get())])
        return Block(alpha, _quotient(following, scale * length), length)


def _quotient(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Zero where a Krylov space has ended."""
    return numerator / np.where(denominator == 0, np.inf, denominator)


@Kernel
def _combine(x: Site, solutions: Any, directions: Any, basis: Any, weights: Any) -> None:
    """Columns run over the shifts, and within each over the columns of the basis."""
    to_solution, to_direction = weights[x]
    solution, direction = solutions[x] + directions[x] * to_solution[0], directions[x] * to_direction[0]
    for j, u in enumerate(basis, 1):
        value = u[x, x.column % u.columns]
        solution, direction = solution + value * to_solution[j], direction + value * to_direction[j]
    solutions[x], directions[x] = solution, direction


class _Group(NamedTuple):
    """Some shifts. All groups are alike, so one compiled kernel serves any number of shifts."""

    solutions: Field
    directions: Field
    weights: Scalars

    @classmethod
    def zeros(cls, like: Field, columns: int, steps: int) -> "_Group":
        solutions, directions = (Field.zeros(like.sites, like.element, F64, columns) for _ in range(2))
        return cls(solutions, directions, Scalars(like.device, columns, Element((2, steps + 1), False)))


class ShiftedSolutions:
    """Conjugate gradients for each shift, as the factorisation L D L† of the shifted Lanczos matrix.

    A whole block of steps goes into the solutions in one pass, so a shift costs little beside the operator. Arrays
    have axes [shift, column], with the smallest shifts first.
    """

    def __init__(self, rhs: Field, norms: np.ndarray, shifts: np.ndarray, target: np.ndarray, steps: int) -> None:
        self._shifts, self._target = shifts, target
        self._together = min(len(target), SHIFTS_TOGETHER)
        columns = self._together * rhs.columns
        self._groups = [_Group.zeros(rhs, columns, steps) for _ in range(0, len(target), self._together)]
        self._amplitude = np.broadcast_to(norms, target.shape).copy()  # of the residual, along the next vector
        self._lower, self._direction2 = np.zeros(target.shape), np.zeros(target.shape)
        self._beta = np.zeros(rhs.columns)
        self.unfinished = abs(self._amplitude) > target
        self.remaining = np.zeros(target.shape)  # about |A| times the norm of what the solution still lacks

    @property
    def residuals(self) -> np.ndarray:
        return abs(self._amplitude)  # type: ignore[no-any-return]

    def solution(self, shift: int) -> tuple[Field, int]:
        """The field that holds it, and its first column there."""
        group, place = divmod(shift, self._together)
        return self._groups[group].solutions, place * self._target.shape[1]

    def add(self, block: Block, basis: list[Field]) -> bool:
        """False, with nothing added, if the operator did not behave as a positive one."""
        shifts, columns = self._target.shape
        weights = np.zeros((len(self._groups) * self._together, columns, 2, len(basis) + 1))
        solution, direction = weights[:shifts, :, 0], weights[:shifts, :, 1]
        direction[..., 0], self.remaining = 1, np.zeros_like(self.remaining)
        for j, (alpha, beta, length) in enumerate(zip(*block), 1):
            going = self.unfinished
            pivot = np.where(going, alpha + self._shifts - self._lower * self._beta, np.inf)
            if not (pivot > 0).all() or not np.isfinite(beta[going.any(0)]).all():
                return False
            direction *= -self._lower[..., None]
            direction[..., j] = going * _quotient(np.ones_like(length), length)
            step = self._amplitude / pivot
            solution += step[..., None] * direction
            # A direction's square grows to the number of steps that will take as long a stride as this one.
            self._direction2 = 1 + self._lower**2 * self._direction2
            self.remaining = np.maximum(self.remaining, abs(alpha * step) * self._direction2**1.5)
            self._lower, self._beta = beta / pivot, beta
            self._amplitude = np.where(going, -self._lower * self._amplitude, self._amplitude)
            self.unfinished = going & (self.residuals > self._target)
        for group, own in zip(self._groups, weights.reshape(len(self._groups), -1, 2, len(basis) + 1)):
            if own[:, 0].any():  # larger shifts finish first
                _combine(group.solutions, group.directions, basis, group.weights.set(own))
        return True
