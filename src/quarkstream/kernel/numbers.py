"""Symbolic real, integer and complex numbers. Arithmetic on them folds constants and grows the IR."""

from typing import Any

import numpy as np

from quarkstream.errors import KernelError
from quarkstream.kernel.ir import BOOL, U32, Graph, Node, Type

_PLAIN = (int, float, np.integer, np.floating)


class Real:
    """A real number, unsigned integer or truth value inside a kernel.

    The sign is kept beside the node, so negation, conjugation and multiplication by i cost nothing.
    """

    __slots__ = ("graph", "node", "sign")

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
            if not self.type.is_float and other != int(other):
                raise KernelError(f"an integer meets the fraction {other}: convert it first, as in n.to(F64)")
            return self, self.constant(other, self.type)
        if other.type is self.type:
            return self, other
        kind = self.type if self.type.rank > other.type.rank else other.type
        return self.to(kind), other.to(kind)

    def _apply(self, op: str, other: Any, swap: bool = False, result: Type | None = None) -> Any:
        if not isinstance(other, (Real, *_PLAIN)):
            return NotImplemented
        a, b = self.promote(other)
        nodes = (a.signed_node(), b.signed_node())
        return Real(self.graph, self.graph.node(op, result or a.type, nodes[::-1] if swap else nodes))

    def _function(self, name: str) -> "Real":
        return Real(self.graph, self.graph.node(name, self.type, (self.signed_node(),)))

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, Real):
            if not isinstance(other, _PLAIN):
                return Complex(self, 0) + other if isinstance(other, complex) else NotImplemented
            if other == 0:
                return self
        a, b = self.promote(other)
        if a.node.position > b.node.position:
            a, b = b, a
        if a.sign == b.sign:
            return Real(a.graph, a.graph.node("add", a.type, (a.node, b.node)), a.sign)
        return 0.0 if a.node is b.node else Real(a.graph, a.graph.node("sub", a.type, (a.node, b.node)), a.sign)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Real):
            if not isinstance(other, _PLAIN):
                return Complex(self, 0) * other if isinstance(other, complex) else NotImplemented
            if other in (0, 1, -1):
                return 0 if other == 0 else self if other == 1 else -self
        a, b = self.promote(other)
        nodes = (a.node, b.node) if a.node.position < b.node.position else (b.node, a.node)
        return Real(a.graph, a.graph.node("mul", a.type, nodes), a.sign * b.sign)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Real":
        return Real(self.graph, self.node, -self.sign) if self.type.is_float else self._apply("sub", 0, swap=True)

    def __sub__(self, other: Any) -> Any:
        if self.type is U32 and isinstance(other, Real):
            return self._apply("sub", other)
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        # Through the reciprocal, so that a matrix over one number costs one division.
        return NotImplemented if isinstance(other, np.ndarray) else self * (1 / other)

    def __rtruediv__(self, other: Any) -> Any:
        if not self.type.is_float:
            raise KernelError("cannot divide by an integer with /: use //, or convert it first, as in n.to(F64)")
        return self._apply("div", 1.0, swap=True) * other

    def __pow__(self, exponent: int) -> Any:
        if exponent != int(exponent):
            raise KernelError("only whole powers are supported: use sqrt, exp and log")
        return 1 / self**-exponent if exponent < 0 else 1 if exponent == 0 else self ** (exponent - 1) * self

    def __floordiv__(self, other: Any) -> Any:
        return self._apply("div", other) if self.type is U32 else (self / other).floor()

    def __mod__(self, other: Any) -> Any:
        return self._apply("mod", other) if self.type is U32 else self - self // other * other

    def __and__(self, other: Any) -> Any:
        return self._apply("and", other)

    def __or__(self, other: Any) -> Any:
        return self._apply("or", other)

    def __xor__(self, other: Any) -> Any:
        return self._apply("xor", other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __lshift__(self, other: Any) -> Any:
        return self._apply("shl", other)

    def __rshift__(self, other: Any) -> Any:
        return self._apply("shr", other)

    def __invert__(self) -> "Real":
        return self._function("not")

    def __lt__(self, other: Any) -> Any:
        return self._apply("lt", other, result=BOOL)

    def __le__(self, other: Any) -> Any:
        return self._apply("le", other, result=BOOL)

    def __gt__(self, other: Any) -> Any:
        return self._apply("lt", other, swap=True, result=BOOL)

    def __ge__(self, other: Any) -> Any:
        return self._apply("le", other, swap=True, result=BOOL)

    def __eq__(self, other: Any) -> Any:
        return self._apply("eq", other, result=BOOL)

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    def __bool__(self) -> bool:
        raise KernelError("a kernel cannot branch on a field's value: use where(condition, a, b)")

    def __abs__(self) -> "Real":
        return Real(self.graph, self.node)._function("fabs")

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
        return self._function("floor")

    def conjugate(self) -> "Real":
        return self

    @property
    def real(self) -> "Real":
        return self

    imag = 0


class Complex:
    """A complex number inside a kernel. Each part is a Real or a plain constant."""

    __slots__ = ("imag", "real")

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
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, np.ndarray) else self * (1 / other)

    def __rtruediv__(self, other: Any) -> Any:
        return self.conjugate() * (1 / (self.real * self.real + self.imag * self.imag)) * other

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def exp(self) -> Any:
        return Complex(np.cos(self.imag), np.sin(self.imag)) * np.exp(self.real)
