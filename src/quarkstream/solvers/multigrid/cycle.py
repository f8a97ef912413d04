"""One multigrid cycle: a correction from the coarser level, then a polynomial smoother."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from quarkstream.devices.blocks import BlockMatrices, Rows
from quarkstream.kernel.ir import F32
from quarkstream.lattice import EVEN, ODD, Field, blas
from quarkstream.solvers.krylov.fgmres import FlexibleGmres
from quarkstream.solvers.krylov.polynomial import relax
from quarkstream.solvers.memory import overlaid
from quarkstream.solvers.multigrid.capability import Coarsenable
from quarkstream.solvers.multigrid.coarse import CoarseOperator, CoarseSchur
from quarkstream.solvers.multigrid.fine import FineTransfer

# On vectors smaller than this a GPU outruns Python, so the whole cycle is replayed, at the price of two copies.
_LAUNCH_BOUND_BYTES = 2**28


class Level(NamedTuple):
    """A coarse level at one mass."""

    operator: CoarseOperator
    iterations: int
    roots: Sequence[complex]  # of its smoother
    restrictor: BlockMatrices | None  # to the next level
    prolongator: BlockMatrices | None


class CoarseSolver:
    """Approximates `solution` from `rhs` on the first of `levels`, with a fixed sequence of launches."""

    def __init__(self, levels: Sequence[Level], columns: int) -> None:
        self.level, operator = levels[0], levels[0].operator
        grid, self.next = operator.grid, CoarseSolver(levels[1:], columns) if levels[1:] else None
        self.rhs, _, _ = grid.full_vector(columns)
        self.solution, even, odd = grid.full_vector(columns)
        scaled, scaled_even, scaled_odd = grid.full_vector(columns)
        with grid.device.record() as self.solve:
            operator.site_inverse.multiply(scaled, self.rhs)
            if operator.schur_inverse:
                operator.hop_to[ODD].multiply(scaled_odd, scaled_even, scaled_odd)
                operator.schur_inverse.multiply(odd, scaled_odd)
            else:
                M = CoarseSchur(operator, columns)
                gmres = FlexibleGmres(M, partial(self._precondition, M), self.level.iterations, F32)
                operator.hop_to[ODD].multiply(gmres.rhs, scaled_even, scaled_odd)
                gmres.solve_into(odd)
            operator.hop_to[EVEN].multiply(even, odd, scaled_even)

    def _precondition(self, M: CoarseSchur, out: Rows, v: Rows) -> None:
        level, roots = self.level, self.level.roots
        if self.next and level.restrictor and level.prolongator:
            level.restrictor.multiply(self.next.rhs, v)
            self.next.solve()
            level.prolongator.multiply(out, self.next.solution)
        else:
            blas.clear(out)
        relax(M, roots, out, v)


class Cycle:
    """The preconditioner for the Schur operator of D, for a fixed number of columns. It owns scratch space.

    `outer` is the operator in single precision. Its scratch space serves the smoother and the transfers too.
    """

    def __init__(
        self, D: Coarsenable, transfer: FineTransfer, levels: Sequence[Level], roots: Sequence[complex], columns: int
    ) -> None:
        self.transfer, self.roots = transfer, roots
        self.coarse, self.outer = CoarseSolver(levels, columns), D.reduced.bind(F32, columns)
        self.M = D.reduced.bind(D.lattice.device.fastest, columns)
        self.M.scratch, self._adjoint = overlaid(self.M.scratch, self.outer.scratch), D.is_adjoint
        self._site_term, self._work = D.site_term_in(self.M.precision), transfer.workspace(columns, self.outer.scratch)
        self._recorded = None
        if self.M.device.is_gpu and self.M.scratch.nbytes < _LAUNCH_BOUND_BYTES:
            out, v = self.M.vector(), self.M.vector()
            with self.M.device.record() as program:
                self._run(out, v)
            self._recorded = program, out, v

    def stages(self, out: Field, v: Field) -> dict[str, Callable[[], Any]]:
        coarse, work = self.coarse, self._work
        return {
            "restrict": lambda: self.transfer.restrict(coarse.rhs, v, work, self._site_term, self._adjoint),
            "coarse": coarse.solve,
            "prolong": lambda: self.transfer.prolong(out, coarse.solution, work),
            "smooth": lambda: relax(self.M, self.roots, out, v),
        }

    def _run(self, out: Field, v: Field) -> None:
        for stage in self.stages(out, v).values():
            stage()

    def __call__(self, out: Field, v: Field) -> None:
        """This cannot be recorded."""
        if self._recorded is None:
            self._run(out, v)
            return
        program, own_out, own_v = self._recorded
        own_v.data[:] = v.data
        program()
        out.data[:] = own_out.data
