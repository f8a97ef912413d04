"""Operators as a job file writes them, such as "meson(d, u, gx*gt)". Python's parser reads them, and nothing is run."""

import ast
import cmath
import operator
from collections.abc import Callable
from functools import lru_cache
from inspect import signature
from numbers import Number
from typing import Any

from quarkstream.errors import InputError
from quarkstream.measure import Interpolator, baryon_operator, meson_operator, two_pions
from quarkstream.workflow.schema import unknown

_LONGEST = 20_000
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "meson": meson_operator,
    "baryon": baryon_operator,
    "two_pions": two_pions,
    "sqrt": lambda number: cmath.sqrt(number),
}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.UAdd: lambda value: value,
}


def _call(name: str, call: ast.Call) -> Any:
    if name not in _FUNCTIONS:
        unknown(f"function {name!r}", name, _FUNCTIONS)
    keywords = {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}
    arguments = signature(_FUNCTIONS[name]).bind(*map(_value, call.args), **keywords).arguments
    # As everywhere in a job file, 1 is the unit matrix, and not Chroma's number for gamma_x.
    return _FUNCTIONS[name](
        **arguments | {key: str(arguments[key]) for key in ("gamma", "diquark") if key in arguments}
    )


def _value(node: ast.expr) -> Any:
    """A bare word stands for itself, and a product of words is one of gamma matrices."""
    match node:
        case ast.Constant(value=str() | int() | float() | complex() as value):
            return value
        case ast.Name(id=word):
            return word
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return tuple(map(_value, items))
        case ast.Call(func=ast.Name(id=name)):
            return _call(name, node)
        case ast.BinOp() | ast.UnaryOp() if type(node.op) in _ARITHMETIC:
            sides = [_value(side) for side in ast.iter_child_nodes(node) if isinstance(side, ast.expr)]
            if isinstance(node.op, ast.Mult) and all(isinstance(side, str) for side in sides):
                return " ".join(sides)
            if all(isinstance(side, Number | Interpolator) for side in sides):
                return _ARITHMETIC[type(node.op)](*sides)
    raise InputError(f"{ast.unparse(node):.60} has no meaning here")


@lru_cache(maxsize=4096)
def read_formula(text: str) -> tuple[str, Interpolator]:
    """The text with standard spaces, and the operator."""
    try:
        if len(text) > _LONGEST:
            raise InputError(f"it has more than {_LONGEST} characters")
        tree = ast.parse(" ".join(text.split()), mode="eval").body
        if not isinstance(value := _value(tree), Interpolator):
            raise InputError("write one such as meson(d, u, gx)")
        if not value.terms:
            raise InputError("its terms cancel")
        return ast.unparse(tree), value
    except (ValueError, SyntaxError, TypeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"the operator {text!r:.80} is wrong: {getattr(error, 'msg', error)}") from None
