"""Moves this rank's box of links between a file and a device array, in cache-sized pieces on threads."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from quarkstream import progress
from quarkstream.devices.cpu.device import default_threads
from quarkstream.errors import InputError
from quarkstream.io.header import Header
from quarkstream.io.shared import writing_together
from quarkstream.io.transcoding import Transcoder
from quarkstream.lattice import Lattice

PIECE_BYTES = 1 << 22  # smaller ones keep the threads waiting for the interpreter
MAX_THREADS = 8  # more only queue for the interpreter and the memory bus


class Piece(NamedTuple):
    """Consecutive lines of the file. A line is all the sites along its fastest axis."""

    in_file: int
    in_box: slice


class Payload:
    """The links of a file, seen from one rank. Only `write` and `checksum` talk to other ranks."""

    def __init__(self, header: Header, lattice: Lattice) -> None:
        self.header, self.lattice, self.device = header, lattice, lattice.device
        self.shape, self.box, self.corner = map(header.order.axes, (lattice.dims, lattice.local_dims, lattice.origin))
        self.width = header.order.element.components
        self.site_bytes = self.width * header.dtype.itemsize
        self.native = header.dtype.newbyteorder("=")
        self.own = slice(self.corner[3], self.corner[3] + self.box[3])
        self.folded = header.algorithm.empty_fold(self.site_bytes)
        self.has_whole_lines = self.box[3] == self.shape[3]

    def empty(self) -> Any:
        """A device array [line, site, number] for the box."""
        return self.device.empty(prod(self.box) * self.width, self.native).reshape(-1, self.box[3], self.width)

    def read(self, path: Path) -> Any:
        def fill(lines: np.ndarray, first: int) -> None:
            if os.preadv(file.fileno(), [lines.data], self._position(first)) != lines.nbytes:
                raise InputError("the file was cut short while it was being read")

        with path.open("rb") as file:
            return self.take(fill, f"Reading {path.name}")

    def take(self, fill: Callable[[np.ndarray, int], None], task: str) -> Any:
        """The box, from a function that fills an array [line, site, number] with the file's lines from one on."""
        array, decode = self.empty(), self._transcoder(reading=True)

        def read_piece(piece: Piece) -> np.ndarray:
            lines = self._lines(piece, np.empty, self.header.dtype)
            fill(lines, piece.in_file)
            with self.device.filling(array[piece.in_box]) as own:
                native = own if self.has_whole_lines else lines.view(self.native)
                folded = decode(lines, native, piece.in_file * self.shape[3])
                if not self.has_whole_lines:
                    own[...] = native[:, self.own]
            # Ranks that share these lines all read them, and the first counts them.
            return np.zeros_like(folded) if self.own.start else folded

        self._each_piece(read_piece, task)
        return array

    def write(self, array: Any, path: Path, task: str) -> None:
        encode = self._transcoder(reading=False)

        def write_piece(piece: Piece) -> np.ndarray:
            lines = own = self.device.to_host(array[piece.in_box])
            if not self.has_whole_lines:
                lines = self._lines(piece, np.zeros, self.native)
                lines[:, self.own] = own
            stored = self._lines(piece, np.empty, self.header.dtype)
            folded = encode(lines, stored, piece.in_file * self.shape[3])
            for line, run in enumerate([stored] if self.has_whole_lines else stored[:, self.own]):
                write(run.data, self._position(piece.in_file + line, self.own.start))
            return folded

        with writing_together(path, self.lattice.ranks) as write:
            self._each_piece(write_piece, task)

    def checksum(self, dtype: np.dtype | None = None) -> tuple[int, ...]:
        """Of the whole file, once every rank has read or written its box. `dtype` gives another byte order."""
        algorithm = self.header.algorithm
        folded = reduce(algorithm.combine, self.lattice.ranks.gather(self.folded))
        return algorithm.finish(folded, prod(self.shape), self.header.dtype if dtype is None else dtype)

    def _position(self, line: int, site: int = 0) -> int:
        return self.header.offset + (line * self.shape[3] + site) * self.site_bytes

    def _lines(self, piece: Piece, allocate: Callable[..., np.ndarray], dtype: np.dtype) -> np.ndarray:
        return allocate((piece.in_box.stop - piece.in_box.start, self.shape[3], self.width), dtype)

    def _transcoder(self, reading: bool) -> Transcoder:
        return Transcoder(self.header.dtype, self.width, self.header.algorithm, reading)

    def _pieces(self) -> Iterator[Piece]:
        ranges = [np.arange(start, start + size) for start, size in zip(self.corner[:3], self.box)]
        lines = np.ravel_multi_index(np.ix_(*ranges), self.shape[:3]).ravel()
        gaps = (np.flatnonzero(np.diff(lines) != 1) + 1).tolist()
        step = max(PIECE_BYTES // (self.shape[3] * self.site_bytes), 1)
        for start, stop in zip([0, *gaps], [*gaps, len(lines)]):
            for first in range(start, stop, step):
                yield Piece(int(lines[first]), slice(first, min(first + step, stop)))

    def _each_piece(self, work: Callable[[Piece], np.ndarray], task: str) -> None:
        pieces = list(self._pieces())
        self.device.synchronize()  # the threads may not share the caller's stream
        pool = ThreadPoolExecutor(min(default_threads(), MAX_THREADS), "quarkstream-io")
        try:
            for done, folded in enumerate((pool.map if len(pieces) > 1 else map)(work, pieces), 1):
                self.folded = self.header.algorithm.combine(self.folded, folded)
                progress.report(task, done / len(pieces))
        finally:
            pool.shutdown(cancel_futures=True)
