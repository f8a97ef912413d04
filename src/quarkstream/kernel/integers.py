"""Arithmetic in which a whole number or a truth value takes part.

Devices compute in unsigned 32-bit words. A plain U32 is such a word, and wraps as NumPy's uint32 does. An `Integer`,
such as a coordinate, stands for Python's int: its bounds are followed while tracing, so it costs no more than a word
unless it can be negative or too large for one.
"""

import operator
from typing import Any

import numpy as np

from quarkstream.errors import KernelError
from quarkstream.kernel.ir import BOOL, F32, F64, U32, Type, widest
from quarkstream.kernel.lending import class_for_users
from quarkstream.kernel.numbers import Real

_WORD, _EXACT = 2**32, 2**53
_BITWISE, _SHIFTS, _COMPARISONS = ("and", "or", "xor"), ("shl", "shr"), ("lt", "le", "eq")
_PYTHON = {name: getattr(operator, name) for name in ("add", "sub", "mul", "mod", *_COMPARISONS)}
_PYTHON["div"] = operator.floordiv


class Integer(Real):
    """A whole number from `least` to `most`. The node has its lowest 32 bits; where those are too few, see `wide`."""

    __slots__ = ("least", "most", "wide")
    __class__ = class_for_users(lambda _: int)

    def __init__(self, word: Real, least: int, most: int, wide: Real | None = None) -> None:
        super().__init__(word.graph, word.node)
        self.least, self.most = least, most
        self.wide = wide if max(-least, most) < _EXACT else None  # the number in double precision

    @property
    def fits(self) -> bool:
        """Whether the node tells the number."""
        return _is_unsigned(self) or (self.least >= -_WORD // 2 and self.most < _WORD // 2)

    def to(self, kind: Type) -> Real:
        """As U32 it is a word, which wraps."""
        word = Real(self.graph, self.node)
        if kind is U32 or _is_unsigned(self):
            return word.to(kind)
        if self.fits:
            is_negative = word >= _WORD // 2
            size = is_negative.select(-word, word).to(kind)
            return is_negative.select(-size, size) if kind.is_float else size  # type: ignore[no-any-return]
        if self.wide is None:
            raise KernelError(
                f"an integer may reach {max(-self.least, self.most):.1e}, too large to be exact: "
                "compute with 1.0 * n, or with n.to(U32), which wraps at 2**32"
            )
        return self.wide.to(kind)


def bounds(number: Any) -> tuple[int, int]:
    if isinstance(number, Integer):
        return number.least, number.most
    if isinstance(number, Real):
        return 0, 1 if number.type is BOOL else _WORD - 1
    return number, number


def _is_unsigned(number: Any) -> bool:
    least, most = bounds(number)
    return least >= 0 and most < _WORD


def _is_word(number: Any) -> bool:
    return type(number) is Real and number.type is U32


def _is_float(number: Any) -> bool:
    return number.type.is_float if isinstance(number, Real) else isinstance(number, float)


def _is_truth(number: Any) -> bool:
    return number.type is BOOL if isinstance(number, Real) else number in (0, 1)


def _to(number: Any, kind: Type) -> Any:
    return number.to(kind) if isinstance(number, Real) else number


def _plain(number: Any) -> Any:
    return number.item() if isinstance(number, np.generic) else number


def as_floats(a: Any, b: Any = 0.0) -> tuple[Any, Any]:
    """Both in the type of the symbolic float among them, or else in the kernel's precision, but at least single."""
    symbolic = [number for number in (a, b) if isinstance(number, Real)]
    kinds = [number.type for number in symbolic if number.type.is_float]
    kind = widest(kinds or [F32, symbolic[0].graph.precision])
    return _to(a, kind), _to(b, kind)


def operate(op: str, a: Any, b: Any) -> Any:
    """`a op b`, by the name of its node, where "div" is //."""
    a, b = _plain(a), _plain(b)
    if _is_float(a) or _is_float(b):
        if op not in _PYTHON:
            raise KernelError("bit operations need integers or comparisons: write (a < b) & (c < d)")
        return _PYTHON[op](*as_floats(a, b))
    if op in (*_BITWISE, "eq") and _is_truth(a) and _is_truth(b):
        return _node(op, a, b, BOOL)
    if op in ("div", "mod") and bounds(b) == (0, 0):
        raise KernelError("a kernel divides by zero")
    if op in _SHIFTS and bounds(b)[0] < 0:
        raise KernelError("a kernel shifts by a count that may be negative")
    if op in _COMPARISONS:
        is_direct = _is_unsigned(a) and _is_unsigned(b)
        return _node(op, a, b, U32) if is_direct else _PYTHON[op](_to(a, F64), _to(b, F64))
    return _on_words(op, a, b) if _wraps(op, a, b) else _on_integers(op, a, b)


def _wraps(op: str, a: Any, b: Any) -> bool:
    """A word makes the result a word, unless it meets a sign: a coordinate less a run-time origin can be negative."""
    if not (_is_word(a) or _is_word(b)):
        return False
    other = b if _is_word(a) else a
    if isinstance(other, Integer) and op not in _BITWISE:
        return op != "sub" and _is_unsigned(other)
    return op not in ("div", "mod", "shr") or _is_unsigned(other)


def _node(op: str, a: Any, b: Any, kind: Type) -> Real:
    maker = a if isinstance(a, Real) else b
    nodes = [(n.to(kind) if isinstance(n, Real) else maker.constant(n, kind)).node for n in (a, b)]
    if op in ("add", "mul"):
        nodes.sort(key=lambda node: node.position)
    return Real(maker.graph, maker.graph.node(op, BOOL if op in _COMPARISONS else kind, tuple(nodes)))


def _on_words(op: str, a: Any, b: Any) -> Any:
    if op in ("add", "mul") and not isinstance(a, Real):
        a, b = b, a
    if not isinstance(b, Real):
        if op == "sub":
            op, b = "add", -b
        if (op, b) in (("add", 0), ("mul", 1)):
            return a.to(U32)
        if (op, b) == ("mul", 0) or (op in _SHIFTS and b >= 32):
            return 0
    result = _node(op, a, b, U32)
    if op in _SHIFTS and bounds(b)[1] >= 32:  # processors would use the count's last five bits
        return (b < 32).select(result, result.constant(0, U32))
    return result


def _on_integers(op: str, a: Any, b: Any) -> Any:
    if op in _SHIFTS and not (op == "shr" and _is_unsigned(a)):
        return _on_integers("mul" if op == "shl" else "div", a, _power_of_two(b))
    least, most = _result_bounds(op, bounds(a), bounds(b))
    if op in ("div", "mod") and not (_is_unsigned(a) and _is_unsigned(b) and bounds(b)[0] > 0):
        wide = _PYTHON[op](_to(a, F64), _to(b, F64))
        return Integer((wide % _WORD).to(U32), least, most, wide) if isinstance(wide, Real) else int(wide)
    word = _on_words(op, a, b)
    if not isinstance(word, Real):
        return word
    result = Integer(word, least, most)
    if result.fits or op in _BITWISE or not (_is_known(a) and _is_known(b)):
        return result
    wide = _PYTHON[op](_to(a, F64), _to(b, F64))
    return Integer(word, least, most, wide) if isinstance(wide, Real) else int(wide)


def _is_known(number: Any) -> bool:
    return not isinstance(number, Integer) or number.fits or number.wide is not None


def _power_of_two(count: Any) -> Any:
    if not isinstance(count, Real):
        return 2**count
    least, most = bounds(count)
    if most >= 32:
        raise KernelError("a kernel shifts an integer by a count that may pass 31: write count % 32")
    return Integer(_node("shl", 1, count, U32), 2**least, 2**most)


def _result_bounds(op: str, a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    if op == "and" and (a[0] >= 0 or b[0] >= 0):
        return 0, min(most for least, most in (a, b) if least >= 0)
    if op in _BITWISE:
        size = 2 ** max(end.bit_length() for end in (*a, *b))
        return 0 if min(*a, *b) >= 0 else -size, size - 1
    if op == "shr":
        return 0, a[1] >> b[0]
    if op == "mod":
        return min(b[0] + 1, 0), max(b[1] - 1, 0)
    if op == "div" and b[0] <= 0 <= b[1]:
        return -max(map(abs, a)), max(map(abs, a))
    corners = [_PYTHON[op](x, y) for x in a for y in b]
    return min(corners), max(corners)


def invert(number: Real) -> Real:
    """~number"""
    if number.type.is_float:
        raise KernelError("~ needs an integer or a comparison: write ~(a < b)")
    bits = Real(number.graph, number.graph.node("not", number.type, (number.node,)))
    if not isinstance(number, Integer):
        return bits
    return Integer(bits, ~number.most, ~number.least, None if number.wide is None else -number.wide - 1)


def absolute(number: Real) -> Real:
    least, most = bounds(number)
    if least >= 0:
        return number
    size = choose(number < 0, -number, number)
    return Integer(size, 0, max(-least, most), size.wide)


def choose(test: Real, a: Any, b: Any) -> Any:
    """`a` if `test` holds, else `b`. One of them is symbolic, and not a float."""
    a, b = _plain(a), _plain(b)

    def select(kind: Type) -> Real:
        return test.select(*(n.to(kind) if isinstance(n, Real) else test.constant(n, kind) for n in (a, b)))

    if _is_float(a) or _is_float(b):
        return select(next(n.type for n in as_floats(a, b) if isinstance(n, Real)))
    if _is_truth(a) and _is_truth(b):
        return select(BOOL)
    if (_is_word(a) or _is_word(b)) and _is_unsigned(a) and _is_unsigned(b):
        return select(U32)
    ends = (*bounds(a), *bounds(b))
    result = Integer(select(U32), min(ends), max(ends))
    if result.fits or not (_is_known(a) and _is_known(b)):
        return result
    return Integer(result, min(ends), max(ends), select(F64))
