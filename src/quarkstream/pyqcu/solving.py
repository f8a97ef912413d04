"""The bridge's solves, and its clover term, by the engine's operator. PyQCU's M is 2 kappa D."""

import threading
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch

from quarkstream.devices import Device, Scalars
from quarkstream.dirac import WilsonClover
from quarkstream.dirac.clover import GENERAL_BLOCKS, HERMITIAN_BLOCKS
from quarkstream.errors import InputError, OutOfMemoryError
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import Element
from quarkstream.lattice import Field, GaugeField, Lattice, Spinor
from quarkstream.pyqcu import kernels
from quarkstream.pyqcu.context import Context
from quarkstream.pyqcu.foreign import FERMION, GAUGE, SITE_MATRIX, Form, view

PERIODIC = (1, 1, 1, 1)
# Relative residuals that the rounding of the solution hides, and relative errors that rounding explains.
_SMALLEST_RESIDUAL = {torch.complex64: 1e-8, torch.complex128: 1e-14}
_ROUNDING = {torch.complex64: 1e-7, torch.complex128: 1e-15}


def _imported(kind: Any, lattice: Lattice, form: Form, tensor: torch.Tensor, factor: float = 1) -> Any:
    field = kind.empty(lattice)
    kernels.scaled_copy(field, view(lattice, form, tensor), factor)
    return field


def clover_operator(context: Context, lattice: Lattice, gauge: torch.Tensor) -> WilsonClover:
    U = _imported(GaugeField, lattice, GAUGE, gauge)
    return WilsonClover(U, mass=context.mass, csw=1.0, boundary=PERIODIC)


class _GivenClover(WilsonClover):
    """The operator with the caller's clover term, or with none."""

    def __init__(self, U: GaugeField, mass: float, blocks: Field | None) -> None:
        super().__init__(U, mass=mass, boundary=PERIODIC)
        self.blocks = blocks

    def prepare_site(self, U: GaugeField) -> Field | None:
        return self.blocks


def _clover_blocks(context: Context, lattice: Lattice, tensors: Sequence[torch.Tensor]) -> Field:
    views = [view(lattice, SITE_MATRIX, tensor, parity) for parity, tensor in enumerate(tensors)]
    totals, size, mixing, skew = Scalars(lattice.device, element=Element((3,), False)), 0, 0, 0
    for matrix in views:
        kernels.examine_site_matrix(matrix, totals)
        size, mixing, skew = totals.get()[0] + (size, mixing, skew)
    negligible = size * _ROUNDING[context.dtype] ** 2
    if not mixing <= negligible:
        raise InputError("the clover blocks are not finite, or do not commute with gamma5 as the solvers need")
    blocks = Field.empty(lattice, HERMITIAN_BLOCKS if skew <= negligible else GENERAL_BLOCKS, F64)
    for sites, matrix in zip(lattice.parity, views):
        kernels.import_site_matrix(blocks, matrix, 0.5 / context.kappa, over=sites)
    return blocks


def _same(a: Field | None, b: Field | None) -> bool:
    if a is None or b is None or a.element != b.element:
        return a is b
    total = Scalars(a.device)
    kernels.distance(a, b, total)
    return bool(total.get()[0] == 0)


class LastOperator:
    """A thread's latest operator on a lattice, with its solvers' set-up. It lives while a context has used it."""

    D: _GivenClover | None = None

    def update(self, U: GaugeField, mass: float, blocks: Field | None) -> WilsonClover:
        """Comparing the values costs a pass over them, and notices a change however it was made."""
        if self.D is None or self.D.mass != mass or not (_same(self.D.U, U) and _same(self.D.blocks, blocks)):
            self.D = _GivenClover(U, mass, blocks)
        return self.D


_last_operators: WeakValueDictionary[Any, LastOperator] = WeakValueDictionary()


def solve(
    context: Context, device: Device, solver: str, x: Any, b: Any, gauge: Any, clover: Sequence[torch.Tensor] = ()
) -> None:
    """M x = b, until the true residual is below the context's absolute tolerance."""
    if not context.atol >= 0 or context.max_iterations < 1:
        raise InputError(f"argv[_ATOL_] is {context.atol} and params[_MAX_ITER_] is {context.max_iterations}")
    lattice = context.lattice(device, blocking=None)
    key = (lattice, threading.get_ident())
    last = context.keep(key, lambda: _last_operators.setdefault(key, LastOperator()))
    blocks = _clover_blocks(context, lattice, clover) if clover else None
    D = last.update(_imported(GaugeField, lattice, GAUGE, gauge), context.mass, blocks)
    del blocks
    source = _imported(Spinor, lattice, FERMION, b, 0.5 / context.kappa)
    length = 2 * abs(context.kappa) * float(source.norm2()[0]) ** 0.5
    tol = min(max(context.atol / length, _SMALLEST_RESIDUAL[context.dtype]), 0.5) if length > 0 else 0.5
    attempt = partial(D.solve, source, tol, every_slice=False, max_iterations=context.max_iterations)
    try:
        solution, notes = attempt(solver=solver), []
    except (InputError, OutOfMemoryError) as error:
        if solver != "multigrid":
            raise
        lattice.ranks.recover(error)
        solution, notes = attempt(solver="bicgstab"), [str(error)]
    context.report = report = D.last_solve
    if solver == "multigrid" and report and report.iterations and report.solver != solver:
        report.notes[:0] = notes
        warnings.warn(f"{report.solver} ran in place of multigrid: {'; '.join(report.notes)}", stacklevel=4)
    kernels.scaled_copy(view(lattice, FERMION, x), solution)
