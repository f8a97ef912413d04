"""Symbolic real, integer and complex numbers. Arithmetic on them folds constants and grows the IR."""

from functools import cache
from typing import Any, cast

import numpy as np

from quarkstream.errors import KernelError
from quarkstream.kernel.ir import BOOL, U32, Graph, Node, Type
from quarkstream.kernel.lending import class_for_users
from quarkstream.kernel.tensor import as_tensor, numpy_function

_PLAIN = (int, float, np.integer, np.floating, np.bool_)
_PLAIN_COMPLEX = (complex, np.complexfloating)


@cache
def _integers() -> Any:
    """That module builds on this one."""
    from quarkstream.kernel import integers

    return integers


def _power(base: Any, exponent: Any) -> Any:
    if not isinstance(exponent, _PLAIN) or exponent != int(exponent):
        raise KernelError("only constant whole powers are supported: use sqrt, exp and log")
    whole = int(exponent)
    return 1 / _power(base, -whole) if whole < 0 else 1 if whole == 0 else _power(base, whole - 1) * base


def _remainder(a: Any, quotient: "Real", b: Any) -> "Real":
    """a - quotient b, rounded once."""
    kind = quotient.type
    parts = (n.to(kind) if isinstance(n, Real) else quotient.constant(n, kind) for n in (quotient, b, a))
    return Real(quotient.graph, quotient.graph.node("fma", kind, tuple(n.signed_node() for n in parts), (-1, 1)))


def _negated(truth: Any) -> Any:
    return truth if truth is NotImplemented else ~truth if isinstance(truth, Real) else not truth


class Real:
    """A real number, 32-bit word or truth value inside a kernel.

    The sign is kept beside the node, so negation, conjugation and multiplication by i cost nothing.
    """

    __slots__ = ("graph", "node", "sign")
    __class__ = class_for_users(lambda number: {BOOL: bool, U32: np.uint32}.get(number.type, np.float64))
    __array_wrap__ = staticmethod(as_tensor)

    def __init__(self, graph: Graph, node: Node, sign: int = 1) -> None:
        self.graph, self.node, self.sign = graph, node, sign

    @property
    def type(self) -> Type:
        return self.node.type

    def signed_node(self) -> Node:
        return self.node if self.sign > 0 else self.graph.node("neg", self.type, (self.node,))

    def to(self, kind: Type) -> "Real":
        """The same value in another type. Floats become integers by truncation."""
        if kind is self.type:
            return self
        if not kind.is_float:
            return Real(self.graph, self.graph.node("cast", kind, (self.signed_node(),)))
        node = self.node
        if node.op == "cast" and node.args[0].type.is_float and node.args[0].type.rank < node.type.rank:
            return Real(self.graph, node.args[0], self.sign).to(kind)
        return Real(self.graph, self.graph.node("cast", kind, (node,)), self.sign)

    def bitcast(self, kind: Type) -> "Real":
        """The same 32 bits, read as U32 or F32."""
        return Real(self.graph, self.graph.node("bitcast", kind, (self.signed_node(),)))

    def constant(self, value: float, kind: Type) -> "Real":
        if not kind.is_float:
            return Real(self.graph, self.graph.node("const", kind, (), int(value) % 2**32))
        return Real(self.graph, self.graph.node("const", kind, (), abs(float(value))), -1 if value < 0 else 1)

    def promote(self, other: Any) -> tuple["Real", "Real"]:
        """Both operands in one type: the wider, where both are symbolic."""
        if not isinstance(other, Real):
            return self, self.constant(other, self.type)
        if other.type is self.type:
            return self, other
        kind = self.type if self.type.rank > other.type.rank else other.type
        return self.to(kind), other.to(kind)

    def select(self, a: "Real", b: "Real") -> "Real":
        """`a` where this truth value holds, else `b`, which is of the same type."""
        return Real(self.graph, self.graph.node("select", a.type, (self.node, a.signed_node(), b.signed_node())))

    def _is_whole(self, other: Any) -> bool:
        """Whether a symbolic integer or truth value takes part."""
        return not self.node.type.is_float or (isinstance(other, Real) and not other.node.type.is_float)

    def _whole(self, op: str, other: Any, swap: bool = False) -> Any:
        if not isinstance(other, (Real, *_PLAIN)):
            return NotImplemented
        return _integers().operate(op, *((other, self) if swap else (self, other)))

    def _apply(self, op: str, other: Any, swap: bool = False, result: Type | None = None) -> Any:
        if self._is_whole(other) or not isinstance(other, (Real, *_PLAIN)):
            return self._whole(op, other, swap)
        a, b = self.promote(other)
        nodes = (a.signed_node(), b.signed_node())
        return Real(self.graph, self.graph.node(op, result or a.type, nodes[::-1] if swap else nodes))

    def _float(self) -> "Real":
        return self if self.type.is_float else _integers().as_floats(self)[0]

    def _function(self, name: str) -> "Real":
        value = self._float()
        return Real(self.graph, self.graph.node(name, value.type, (value.signed_node(),)))

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, Real):
            if not isinstance(other, _PLAIN):
                return Complex(self, 0) + other if isinstance(other, _PLAIN_COMPLEX) else NotImplemented
            if other == 0 and self.type.is_float:
                return self
        if self._is_whole(other):
            return self._whole("add", other)
        a, b = self.promote(other)
        if a.node.position > b.node.position:
            a, b = b, a
        if a.sign == b.sign:
            return Real(a.graph, a.graph.node("add", a.type, (a.node, b.node)), a.sign)
        return 0.0 if a.node is b.node else Real(a.graph, a.graph.node("sub", a.type, (a.node, b.node)), a.sign)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Real):
            if not isinstance(other, _PLAIN):
                return Complex(self, 0) * other if isinstance(other, _PLAIN_COMPLEX) else NotImplemented
            if other in (0, 1, -1) and self.type.is_float:
                return 0 if other == 0 else self if other == 1 else -self
        if self._is_whole(other):
            return self._whole("mul", other)
        a, b = self.promote(other)
        nodes = (a.node, b.node) if a.node.position < b.node.position else (b.node, a.node)
        return Real(a.graph, a.graph.node("mul", a.type, nodes), a.sign * b.sign)

    __radd__, __rmul__ = __add__, __mul__

    def __pos__(self) -> "Real":
        return self

    def __neg__(self) -> "Real":
        return Real(self.graph, self.node, -self.sign) if self.type.is_float else self._whole("sub", 0, swap=True)

    def __sub__(self, other: Any) -> Any:
        if not isinstance(other, (Real, *_PLAIN)):
            return Complex(self, 0) - other if isinstance(other, _PLAIN_COMPLEX) else NotImplemented
        if self._is_whole(other):
            return self._whole("sub", other)
        return self + -(other if isinstance(other, Real) else float(other))

    def __rsub__(self, other: Any) -> Any:
        is_whole = not self.type.is_float and isinstance(other, _PLAIN)
        return self._whole("sub", other, swap=True) if is_whole else -self._float() + other

    def __truediv__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        if not self.type.is_float and isinstance(other, (Real, *_PLAIN)):  # so that 49 / 49 is 1
            a, b = _integers().as_floats(self, other)
            return a._apply("div", b)
        return self * (1 / other)  # through the reciprocal, so that a matrix over one number costs one division

    def __rtruediv__(self, other: Any) -> Any:
        if not self.type.is_float and isinstance(other, _PLAIN):
            return self._float()._apply("div", other, swap=True)
        return self._float()._apply("div", 1.0, swap=True) * other

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, _PLAIN) and exponent in (0.5, -0.5):
            return self.sqrt() ** (2 * exponent)
        return _power(self if isinstance(exponent, int | np.integer) else self._float(), exponent)

    def __rpow__(self, base: Any) -> Any:
        if isinstance(base, _PLAIN) and base == -1 and not self.type.is_float:
            return 1 - 2 * _integers().Integer(self.to(U32) & 1, 0, 1)
        raise KernelError("the only power with a symbolic exponent is (-1) ** n: use exp and log")

    def _floor_divide(self, other: Any, swap: bool = False) -> Any:
        quotient = self._apply("div", other, swap)
        if quotient is NotImplemented or self._is_whole(other):
            return quotient
        # Rounding can lift a quotient to a whole number: 1 / 0.1 is 10, but 1 // 0.1 is 9.
        (a, b), whole = (other, self) if swap else (self, other), quotient.floor()
        b = b if isinstance(b, Real) else self.constant(b, whole.type)
        return whole - (_remainder(a, whole, b) / b < 0)

    def _modulo(self, other: Any, swap: bool = False) -> Any:
        if self._is_whole(other) or not isinstance(other, (Real, *_PLAIN)):
            return self._whole("mod", other, swap)
        a, b = cast(Any, (other, self) if swap else (self, other))
        return _remainder(a, a // b, b)

    def __floordiv__(self, other: Any) -> Any:
        return self._floor_divide(other)

    def __rfloordiv__(self, other: Any) -> Any:
        return self._floor_divide(other, swap=True)

    def __mod__(self, other: Any) -> Any:
        return self._modulo(other)

    def __rmod__(self, other: Any) -> Any:
        return self._modulo(other, swap=True)

    def __and__(self, other: Any) -> Any:
        return self._whole("and", other)

    def __or__(self, other: Any) -> Any:
        return self._whole("or", other)

    def __xor__(self, other: Any) -> Any:
        return self._whole("xor", other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __lshift__(self, other: Any) -> Any:
        return self._whole("shl", other)

    def __rshift__(self, other: Any) -> Any:
        return self._whole("shr", other)

    def __rlshift__(self, other: Any) -> Any:
        return self._whole("shl", other, swap=True)

    def __rrshift__(self, other: Any) -> Any:
        return self._whole("shr", other, swap=True)

    def __invert__(self) -> Any:
        return _integers().invert(self)

    def __lt__(self, other: Any) -> Any:
        return self._apply("lt", other, result=BOOL)

    def __le__(self, other: Any) -> Any:
        return self._apply("le", other, result=BOOL)

    def __gt__(self, other: Any) -> Any:
        return self._apply("lt", other, swap=True, result=BOOL)

    def __ge__(self, other: Any) -> Any:
        return self._apply("le", other, swap=True, result=BOOL)

    def __eq__(self, other: Any) -> Any:
        return Complex(self, 0) == other if isinstance(other, _PLAIN_COMPLEX) else self._apply("eq", other, result=BOOL)

    def __ne__(self, other: Any) -> Any:
        return _negated(self.__eq__(other))

    def __bool__(self) -> bool:
        raise KernelError("a kernel cannot branch on a field's value: use where(condition, a, b)")

    def __abs__(self) -> Any:
        return Real(self.graph, self.node)._function("fabs") if self.type.is_float else _integers().absolute(self)

    # NumPy calls these by name, so np.sqrt(x), np.exp(x) and the rest work in kernels.
    def sqrt(self) -> "Real":
        return self._function("sqrt")

    def exp(self) -> "Real":
        return self._function("exp")

    def log(self) -> "Real":
        return self._function("log")

    def sin(self) -> "Real":
        return self._function("sin")

    def cos(self) -> "Real":
        return self._function("cos")

    def arccos(self) -> "Real":
        return self._function("acos")

    def floor(self) -> "Real":
        return self._function("floor") if self.type.is_float else self

    __floor__ = floor

    def conjugate(self) -> "Real":
        return self

    @property
    def real(self) -> "Real":
        return self

    imag = 0


class Complex:
    """A complex number inside a kernel. Each part is a Real or a plain constant."""

    __slots__ = ("imag", "real")
    __class__ = class_for_users(lambda _: np.complex128)
    __array_wrap__ = staticmethod(as_tensor)
    __array_function__ = numpy_function

    def __init__(self, real: Any, imag: Any) -> None:
        self.real, self.imag = real, imag

    def __add__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return Complex(self.real + other.real, self.imag + other.imag)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(a * c - b * d, a * d + b * c)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Complex":
        return Complex(-self.real, -self.imag)

    def __sub__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return Complex(self.real - other.real, self.imag - other.imag)

    def __rsub__(self, other: Any) -> Any:
        return Complex(other.real - self.real, other.imag - self.imag)

    def __truediv__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, np.ndarray) else self * (1 / other)

    def __rtruediv__(self, other: Any) -> Any:
        return self.conjugate() * (1 / (self.real * self.real + self.imag * self.imag)) * other

    __pow__ = _power

    def __abs__(self) -> Any:
        return np.sqrt(self.real * self.real + self.imag * self.imag)

    def __eq__(self, other: Any) -> Any:
        if not isinstance(other, (Complex, Real, *_PLAIN, *_PLAIN_COMPLEX)):
            return NotImplemented
        return (self.real == other.real) & (self.imag == other.imag)

    def __ne__(self, other: Any) -> Any:
        return _negated(self.__eq__(other))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def exp(self) -> Any:
        return Complex(np.cos(self.imag), np.sin(self.imag)) * np.exp(self.real)
