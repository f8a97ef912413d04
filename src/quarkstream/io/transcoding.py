"""The one pass that the host makes over a piece of a file: it copies the sites, swaps their bytes and folds them.

NumPy would take a pass for each of these, and hold the interpreter between them.
"""

from functools import cache

import numpy as np

from quarkstream.devices.cpu.builder import Builder
from quarkstream.devices.cpu.jit import NativeFunction, host_target
from quarkstream.io.checksums import Checksum

_BYTES = 32  # the size of a site is a multiple of this in every format
_WORDS = f"<{_BYTES // 4} x i32>"
_INSTRUCTIONS: dict[np.ufunc, str] = {np.add: "add", np.bitwise_xor: "xor"}


def _print(site_bytes: int, swapped: int, periods: tuple[int, ...], combine: str, reading: bool) -> str:
    """The arguments are the source, the target, and where the sites start and stop in the file.

    `swapped` is the size of the numbers whose bytes are reversed, or 1.
    """
    builder, row = Builder(), f"[{site_bytes} x i8]"
    value, offset = builder.value, builder.offset
    source, target, start, stop = (
        value(f"load {kind}, ptr {offset('i64', '%arguments', index)}")
        for index, kind in enumerate(("ptr", "ptr", "i64", "i64"))
    )
    with builder.loop(start, stop) as site:
        index = value(f"sub i64 {site}, {start}")
        rows = [offset(row, source, index), offset(row, target, index)]
        for count, period in enumerate(periods):
            rows.append(offset(row, offset(row, "%folded", sum(periods[:count])), value(f"urem i64 {site}, {period}")))
        for place in range(site_bytes // _BYTES):
            at_source, at_target, *folds = (offset(_WORDS, pointer, place) for pointer in rows)
            before = value(f"load <{_BYTES} x i8>, ptr {at_source}, align 1")
            lanes = ", ".join(f"i32 {lane ^ swapped - 1}" for lane in range(_BYTES))
            after = value(f"shufflevector <{_BYTES} x i8> {before}, <{_BYTES} x i8> poison, <{_BYTES} x i32> <{lanes}>")
            # What is read is not needed until the whole file has been, so it bypasses the caches.
            manner = "16, !nontemporal !{i32 1}" if reading else "1"
            builder.do(f"store <{_BYTES} x i8> {after}, ptr {at_target}, align {manner}")
            words = value(f"bitcast <{_BYTES} x i8> {after if reading else before} to {_WORDS}")
            for fold in folds:
                total = value(f"{combine} {_WORDS} {words}, {value(f'load {_WORDS}, ptr {fold}, align 1')}")
                builder.do(f"store {_WORDS} {total}, ptr {fold}, align 1")
    builder.do("fence seq_cst")
    return builder.function("void @run(ptr %arguments, ptr %folded)")


@cache
def _compiled(site_bytes: int, swapped: int, periods: tuple[int, ...], combine: str, reading: bool) -> NativeFunction:
    return NativeFunction(_print(site_bytes, swapped, periods, combine, reading), host_target())


class Transcoder:
    """For `reading` or writing sites of `width` numbers, which a file stores as `dtype`."""

    def __init__(self, dtype: np.dtype, width: int, algorithm: Checksum, reading: bool) -> None:
        self._site_bytes, self._algorithm = width * dtype.itemsize, algorithm
        swapped, combine = 1 if dtype.isnative else dtype.itemsize, _INSTRUCTIONS[algorithm.combine]
        self._function = _compiled(self._site_bytes, swapped, algorithm.periods, combine, reading)

    def __call__(self, source: np.ndarray, target: np.ndarray, first: int) -> np.ndarray:
        """Fill `target`, and return the fold of these sites, which start at number `first` in the file."""
        sites, folded = source.nbytes // self._site_bytes, self._algorithm.empty_fold(self._site_bytes)
        assert source.flags.c_contiguous and target.flags.c_contiguous and target.ctypes.data % 16 == 0
        assert target.nbytes == source.nbytes > 0 == self._site_bytes % _BYTES
        self._function(np.array([source.ctypes.data, target.ctypes.data, first, first + sites], np.int64), folded)
        return folded
