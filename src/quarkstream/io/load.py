"""Reads and verifies gauge files."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from quarkstream.arguments import show_dims
from quarkstream.devices import Device, get_device
from quarkstream.errors import InputError, naming
from quarkstream.gauge.observables import link_trace, plaquette
from quarkstream.io import checksums, headerless, schroedinger
from quarkstream.io.formats import read_headers
from quarkstream.io.header import Header
from quarkstream.io.payload import Payload
from quarkstream.io.verification import verify
from quarkstream.lattice import GaugeField, Lattice


@dataclass(frozen=True)
class Configuration:
    """A verified gauge field, with what its file said and what was computed from the links."""

    U: GaugeField
    header: Header
    checksum: str
    plaquette: float
    link_trace: float

    def means(self) -> tuple[float, float]:
        """The plaquette and link trace to show. The two above, like headers, count missing links as zeros."""
        is_open = self.U.boundary.is_open
        return (plaquette(self.U), link_trace(self.U)) if is_open else (self.plaquette, self.link_trace)

    @property
    def verified(self) -> list[str]:
        """What the file stated, and so was checked."""
        return [name for name in ("checksum", "plaquette", "link_trace") if getattr(self.header, name) is not None]


class GaugeReader:
    """Loading in steps, so that `fetch`, which waits for the disk, can run on another thread. `load` finishes."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: str | Device = "auto",
        dims: Sequence[int] | None = None,
        format: str | None = None,
    ) -> None:
        self.path = Path(path)
        with naming(self.path):
            self.headers = read_headers(self.path, dims, format)
        self.device = get_device(device)
        self._array: Any = None
        with naming(self.path):
            self._begin(self.headers[0])

    def _begin(self, header: Header) -> None:
        lattice = Lattice(header.dims, self.device)
        # The file's numbers and the field, or two fields, and the tables of neighbours.
        self.device.require((2 * 576 + 64) * lattice.local_volume, f"loading a lattice of {show_dims(header.dims)}")
        self._payload = Payload(header, lattice)

    def fetch(self) -> None:
        """Bring this rank's links to the device. It launches no kernel and talks to no other rank."""
        with naming(self.path):
            self._fetch()

    def _fetch(self) -> None:
        header = self._payload.header
        if self._array is None and header.format == "text":
            stored = headerless.read_text(self.path, header).reshape(-1, header.dims[0], self._payload.width)

            def fill(lines: np.ndarray, first: int) -> None:
                lines[...] = stored[first : first + len(lines)]

            self._array = self._payload.take(fill, f"Reading {self.path.name}")
        elif self._array is None:
            self._array = self._payload.read(self.path)

    def load(self) -> Configuration:
        with naming(self.path):
            measured, failures = [], []
            for header in self.headers:
                if header is not self._payload.header:
                    self._begin(header)
                try:
                    loaded = self._decode(header)
                except InputError as error:  # the wrong reading of an open field scatters its zero links
                    failures.append(str(error))
                    continue
                if _agrees(loaded.plaquette, header.plaquette, header):
                    return _with_its_link_trace(loaded)
                if header.is_plaquette_a_remark and header.checksum:
                    return self._despite_the_plaquette(loaded)
                _refuse_other_boundaries(loaded)
                measured.append(f"{loaded.plaquette:.12g}" + f" read as {header.format}" * (len(self.headers) > 1))
                del loaded
            if not measured:
                raise InputError(failures[0])
            raise InputError(f"the plaquette is {' and '.join(measured)}, but the header says {header.plaquette:.12g}")

    def _despite_the_plaquette(self, loaded: Configuration) -> Configuration:
        figures = f"the plaquette is {loaded.plaquette:.12g}, but a note in it says {loaded.header.plaquette:.12g}"
        if loaded.U.lattice.ranks.is_root:
            warnings.warn(f"{self.path}: {figures}. The checksum is right, so the links are used", stacklevel=4)
        return replace(loaded, header=replace(loaded.header, plaquette=None))

    def _decode(self, header: Header) -> Configuration:
        self._fetch()
        checksum = self._payload.checksum()
        if header.checksum not in (None, checksum):
            computed, stated = checksums.show(checksum), checksums.show(header.checksum or ())
            raise InputError(f"the file is corrupt: the checksum of its links is {computed}, but should be {stated}")
        unpacked = header.order.unpack(self._array, self._payload.lattice)
        self._array = None
        U = header.order.links(unpacked)
        return Configuration(U, header, checksums.show(checksum), *verify(U))


def _with_its_link_trace(loaded: Configuration) -> Configuration:
    if not _agrees(loaded.link_trace, stated := loaded.header.link_trace, loaded.header):
        raise InputError(f"the link trace is {loaded.link_trace:.12g}, but the header says {stated:.12g}")
    return loaded


def _refuse_other_boundaries(loaded: Configuration) -> None:
    if loaded.header.format != "openqcd":
        return
    if name := schroedinger.boundary_name(loaded.U, loaded.plaquette, loaded.header.plaquette or 0):
        raise InputError(f"this openQCD field has {name} boundaries in time. Only periodic and open ones are supported")


def _agrees(measured: float, stated: float | None, header: Header) -> bool:
    return stated is None or abs(measured - stated) <= header.tolerance


def load_gauge(
    path: str | os.PathLike[str],
    device: str | Device = "auto",
    dims: Sequence[int] | None = None,
    format: str | None = None,
) -> GaugeField:
    """The links of an ILDG, SciDAC, NERSC, MILC, openQCD, DDalphaAMG, raw or text file, in double precision.

    The format is detected from the content. The checksum, plaquette and link trace are verified where the file states
    them, and unitarity always. `dims` (x, y, z, t) is needed only for a file that does not state them.
    """
    return GaugeReader(path, device, dims, format).load().U
