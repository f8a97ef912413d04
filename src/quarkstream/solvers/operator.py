"""A linear map bound to a precision and a number of columns, which is all that an iteration sees."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from quarkstream.devices import Buffer, Device, Kernel, Scalars
from quarkstream.devices.steps import on_host
from quarkstream.errors import InputError
from quarkstream.kernel.algebra import inner, norm2
from quarkstream.kernel.ir import Type
from quarkstream.kernel.storage import REAL, Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, Lattice, blas
from quarkstream.solvers.space import Space

Finish = Callable[..., None]  # finish(x, value, *arguments) consumes an operator's result inside its kernel
FieldFunction = Callable[[Field], Field]


def store(x: Site, value: Any, out: Any) -> None:
    """The simplest Finish."""
    out[x] = value


def store_with_norm(x: Site, value: Any, out: Any, total: Any) -> None:
    out[x] = value
    total.accumulate(norm2(value))


def _store_with_overlap(x: Site, value: Any, out: Any, v: Any, total: Any) -> None:
    out[x] = value
    total.accumulate(inner(v[x], value).real)


@Kernel
def finish_stored(x: Site, stored: Any, finish: Finish, *arguments: Any) -> None:
    finish(x, stored[x], *arguments)


class Product(Protocol):
    """The part of an `Operator` that multigrid's coarse levels have too."""

    lattice: Lattice
    device: Device
    precision: Type
    columns: int

    def vector(self, precision: Type | None = None) -> Any: ...

    def apply(self, v: Any, finish: Finish, *arguments: Any) -> None: ...


class AdjointInput(NamedTuple):
    """What `Operator.apply_adjoint` reads. A kernel fills it with `store(x, value, input)`, as it would a field."""

    vector: Any
    weighted: Any = None  # weight† times the vector, which would otherwise take a launch of its own
    weight: Any = None
    adjoint: bool = False  # whether the weight is itself an adjoint

    def __setitem__(self, x: Site, value: Any) -> None:
        self.vector[x] = value
        if self.weighted is not None:
            self.weighted[x] = self.weight.apply(x, value, not self.adjoint)


class Folded(NamedTuple):
    """Inside a kernel: each column is `fold` adjacent ones of a field or of Scalars, along a last axis."""

    field: Any
    fold: int

    def __getitem__(self, x: Site) -> Any:  # type: ignore[override]
        field, fold = self
        return np.stack([np.asarray(field[x, x.column * fold + k], object) for k in range(fold)], -1)

    def __setitem__(self, x: Site, value: Any) -> None:
        field, fold = self
        for k in range(fold):
            field[x, x.column * fold + k] = value[..., k]


class Operator(ABC):
    """It only launches kernels, so its calls can be recorded. It owns scratch space, so each thread needs its own."""

    scratch: Field  # if it has any that holds nothing between products, and that others may borrow meanwhile
    fold = 1  # the vectors that each column holds along a last axis, so that one thread works on them all

    def __init__(self, space: Space, precision: Type, columns: int) -> None:
        self.space, self.lattice, self.device = space, space.lattice, space.lattice.device
        self.precision, self.columns = precision, columns

    def vector(self, precision: Type | None = None) -> Field:
        return self.space.vector(precision or self.precision, self.columns)

    def folded(self, buffer: Buffer) -> Any:
        """For kernels: a buffer with a column for each vector, arranged like this operator's own."""
        return buffer if self.fold == 1 else Folded(buffer, self.fold)

    def scalars(self, element: Element = REAL) -> Scalars:
        """A coefficient or sum for each vector."""
        return self.space.scalars(self.columns, element)

    @abstractmethod
    def apply(self, v: Any, finish: Finish, *arguments: Any) -> None:
        """Call finish(x, (M v)(x), *arguments) at every site, in the last kernel of the product. It may overwrite v."""

    def adjoint_input(self, v: Field, scratch: Field | None = None) -> AdjointInput:
        """It stores into v. It may use `scratch`, which the finish of `apply_adjoint` may overwrite."""
        return AdjointInput(v)

    @abstractmethod
    def apply_adjoint(self, v: AdjointInput, finish: Finish, *arguments: Any) -> None:
        """As `apply`, for M†."""

    @cached_property
    def product(self) -> Field:
        """Scratch space for a product that cannot be finished in its own kernel."""
        return self.vector()

    def begin(self, v: Field, curvature: Scalars) -> None:
        """For a positive map: as much of the product as it takes to sum v† M v."""
        self.apply(v, _store_with_overlap, self.product, v, curvature)

    def complete(self, v: Field, finish: Finish, *arguments: Any) -> None:
        """The rest of that product, whose finish can use the sum."""
        finish_stored(self.product, finish, *arguments, precision=self.precision)


class NormalOperator(Operator):
    """M†M."""

    def __init__(self, M: Operator) -> None:
        super().__init__(M.space, M.precision, M.columns)
        self._M, self._between = M, M.adjoint_input(M.vector())

    def apply(self, v: Any, finish: Finish, *arguments: Any) -> None:
        self._M.apply(v, store, self._between)
        self.complete(v, finish, *arguments)

    def apply_adjoint(self, v: AdjointInput, finish: Finish, *arguments: Any) -> None:
        self.apply(v.vector, finish, *arguments)

    def begin(self, v: Field, curvature: Scalars) -> None:
        self._M.apply(v, store_with_norm, self._between, curvature)

    def complete(self, v: Field, finish: Finish, *arguments: Any) -> None:
        self._M.apply_adjoint(self._between, finish, *arguments)


class AdjointOperator(Operator):
    """M†."""

    def __init__(self, M: Operator) -> None:
        super().__init__(M.space, M.precision, M.columns)
        self._M = M

    @cached_property
    def _input(self) -> AdjointInput:
        return self._M.adjoint_input(self.vector())

    def apply(self, v: Any, finish: Finish, *arguments: Any) -> None:
        finish_stored(v, store, self._input, precision=self.precision)
        self._M.apply_adjoint(self._input, finish, *arguments)

    def apply_adjoint(self, v: AdjointInput, finish: Finish, *arguments: Any) -> None:
        self._M.apply(v.vector, finish, *arguments)


class FunctionOperator(Operator):
    """Any Python function of fields. It is called anew for each product, so it may wait for the device."""

    def __init__(
        self, space: Space, precision: Type, columns: int, function: FieldFunction, adjoint: FieldFunction | None
    ) -> None:
        super().__init__(space, precision, columns)
        self._function, self._adjoint = function, adjoint

    def apply(self, v: Any, finish: Finish, *arguments: Any) -> None:
        self._call(self._function, v, finish, *arguments)

    def apply_adjoint(self, v: AdjointInput, finish: Finish, *arguments: Any) -> None:
        if self._adjoint is None:
            raise InputError("this needs the adjoint of the map: give linear_map an `adjoint`, or `positive=True`")
        self._call(self._adjoint, v.vector, finish, *arguments)

    def _call(self, function: FieldFunction, v: Field, finish: Finish, *arguments: Any) -> None:
        product, space = self.product, self.space

        def step() -> None:
            result = function(v)
            space.check(result, "the map's result")
            if result.columns != v.columns:
                raise InputError(f"the map made {result.columns} columns from {v.columns}")
            blas.copy(product, result)

        self.device.submit(on_host(step))
        finish_stored(product, finish, *arguments, precision=self.precision)
