"""Checks on what users pass or type. They load no NumPy, so the command line can use them before the engine."""

import os
from collections.abc import Iterable
from numbers import Complex, Integral, Real
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from quarkstream.errors import InputError
from quarkstream.files import check_replaceable

SolverName = Literal["auto", "bicgstab", "cg", "multigrid"]
SOLVERS: tuple[str, ...] = get_args(SolverName)
LEAST_TOL = 1e-15


class Between(NamedTuple):
    """Bounds for a number: `Annotated[int, Between(0, 9)]`."""

    least: float
    most: float


def require_type(value: object, kind: type, purpose: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{purpose} needs a {kind.__name__}, not {type(value).__name__}")


def whole_number(name: str, value: Any, least: int = 0, most: int = 2**31) -> int:
    """`value` as an int, if it is one from `least` to `most`, both included."""
    number = _scalar(value)
    if not isinstance(number, Integral) or not least <= int(number) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r:.60}")
    return int(number)


def real_number(name: str, value: Any, least: float = 0, most: float = 1e6) -> float:
    """`value` as a float, if it is a number from `least` to `most`. With finite bounds, NaN and infinity are out."""
    number: Any = _scalar(value)
    if not (isinstance(number, Real) and number <= most) or number < least:
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {value!r:.60}")
    return float(number)


def _scalar(value: Any) -> Any:
    """The number in a NumPy, CuPy or torch array without axes."""
    return value.item() if getattr(value, "shape", None) == () else value


def check_phases(boundary: Any) -> list[complex]:
    """The quarks' phases at the boundaries in x, y, z and t."""
    phases = list(boundary) if isinstance(boundary, Iterable) else []
    if len(phases) != 4 or not all(isinstance(phase, Complex) and abs(complex(phase)) < 1 + 1e-6 for phase in phases):
        raise InputError(f"boundary must be four phases for x, y, z and t, not {boundary!r:.60}")
    return phases


def check_tol(tol: Any, name: str = "tol") -> float:
    """The bound on a solve's relative residual."""
    number: Any = _scalar(tol)
    if not isinstance(number, Real) or not LEAST_TOL <= number < 1:  # type: ignore[operator]
        raise InputError(f"{name} must lie between {LEAST_TOL} and 1, not {tol}")
    return float(number)


def check_target(path: Path, kind: str | None = None) -> None:
    """Refuse, before any work, a path that could not be written, or that holds data of another `kind`.

    The caller puts its name in front of the error.
    """
    if path.exists() and not path.is_file():
        raise InputError("this is a folder or a device, not a file to write")
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise InputError(f"the folder {path.parent} is not writable")
    if kind:
        check_replaceable(path, kind)


def parse_numbers(name: str, text: str, count: int | None = None) -> tuple[int, ...]:
    """Whole numbers typed as 16,16,16,32 or 16x16x16x32. There must be `count` of them, if that is given."""
    words = text.lower().replace("x", " ").replace("×", " ").replace(",", " ").split()
    if count not in (None, len(words)) or not all(word.isdecimal() and len(word) < 20 for word in words):
        raise InputError(
            f"{name} must be {f'{count} ' * bool(count)}whole numbers with commas between, not {text!r:.60}"
        )
    return tuple(map(int, words))


def show_dims(dims: Iterable[int]) -> str:
    """16x16x16x32"""
    return "x".join(map(str, dims))
