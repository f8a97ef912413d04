"""Links with no header, in ILDG's order: raw binary numbers, or text as Bridge++ writes it."""

import re
from pathlib import Path

import numpy as np

from quarkstream.errors import InputError
from quarkstream.io.header import Dims, Header

FORMATS = ("raw", "text")
_TEXT = re.compile(rb"(\xef\xbb\xbf)?((\s|#.*\n)*+[-+.\d][-+.,;\deEdD]*+){6}")  # six numbers, perhaps with comments


def starts_with_a_link(start: bytes, dtype: np.dtype) -> bool:
    """A row of a link has length 1, which in practice it has with only one precision and byte order."""
    with np.errstate(all="ignore"):
        return bool(abs(np.linalg.norm(np.frombuffer(start.ljust(48), dtype, 6)) - 1) < 1e-4)


def _raw_dtypes(start: bytes) -> list[np.dtype]:
    return [dtype for dtype in map(np.dtype, (">f8", "<f8", ">f4", "<f4")) if starts_with_a_link(start, dtype)]


def resembles(start: bytes) -> bool:
    return bool(_raw_dtypes(start) or _TEXT.match(start))


def read_header(start: bytes, size: int, dims: Dims | None) -> Header:
    dtypes = _raw_dtypes(start)
    if dims is None:
        content = "raw links" if dtypes else "a list of numbers"
        raise InputError(f"the file looks like {content}: give its dimensions with --dims X,Y,Z,T (dims= in Python)")
    if not dtypes:
        return Header("text", dims, np.dtype("f8"))
    headers = [Header("raw", dims, dtype) for dtype in dtypes]
    return min(headers, key=lambda header: header.nbytes != size).filling(size)


def read_text(path: Path, header: Header) -> np.ndarray:
    """All the numbers of a text file."""
    try:
        numbers = np.loadtxt(path, encoding="utf-8-sig").ravel()
    except ValueError as error:
        raise InputError(f"the file is not a list of numbers: {str(error).partition(';')[0]}") from None
    header.filling(numbers.nbytes, "numbers")
    return numbers
