"""Writes gauge files."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from quarkstream.arguments import check_target
from quarkstream.devices import Kernel
from quarkstream.errors import InputError, naming
from quarkstream.files import GAUGE_FIELD
from quarkstream.gauge.observables import link_trace, plane_plaquettes
from quarkstream.gauge.su3 import complete, orthonormal
from quarkstream.io.formats import FORMATS, choose_format
from quarkstream.io.header import Header
from quarkstream.io.payload import Payload
from quarkstream.io.shared import shared_atomic_path, writing
from quarkstream.io.verification import verify
from quarkstream.kernel import F32, F64
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import GaugeField


@Kernel
def _reunitarise(x: Site, result: Any, U: Any) -> None:
    result[x] = [complete(orthonormal(link)) for link in U[x]]


def _as_readers_see(U: GaugeField, stored: tuple[float, float]) -> tuple[float, float]:
    """PyQUDA makes 32-bit links unitary again, and then wants nine digits of a NERSC header's two figures."""
    _reunitarise(unitary := GaugeField.empty(U.lattice), U)
    seen = float(plane_plaquettes(unitary).mean()), link_trace(unitary)
    return seen if np.allclose(seen, stored, rtol=0, atol=1e-7) else stored


def write_gauge(path: Path, U: GaugeField, format: str | None, precision: int | None, force: bool = False) -> Header:
    """`save_gauge`, returning what the file states. With `force` it replaces a file of any kind."""
    with naming(path):
        name = choose_format(path, format, precision)
        module, _, precisions = FORMATS[name]
        check_target(path, None if force else GAUGE_FIELD)
        precision = precision or (32 if U.precision is not F64 and 32 in precisions else precisions[0])
        header = module.template(name, U.lattice.dims, precision)
        U.device.require(2 * 576 * U.lattice.local_volume, f"saving a lattice of {U.lattice}")
        if precision == 32 or U.precision is not F64:  # the header describes the links as stored
            U = U.copy(F32).copy(F64)
        figures = verify(U)
        if (name, precision) == ("nersc", 32):
            figures = _as_readers_see(U, figures)
        header = replace(header, plaquette=figures[0], link_trace=figures[1], boundary=U.boundary.name)
        header = replace(header, offset=len(module.frame(header)[0]))  # a checksum always takes the same room
        payload, end = Payload(header, U.lattice), header.offset + header.nbytes
        array = payload.empty()
        header.order.pack(U, array)
        with shared_atomic_path(path, U.lattice.ranks, force, end) as temporary:
            payload.write(array, temporary, f"Writing {path.name}")
            checksum = payload.checksum()
            header = replace(header, checksum=header.checksum and checksum)
            if U.lattice.ranks.is_root:
                with writing(temporary) as write:
                    for data, position in zip(module.frame(header), (0, end)):
                        write(data, position)
        return header


def save_gauge(
    path: str | os.PathLike[str], U: GaugeField, format: str | None = None, precision: int | None = None
) -> None:
    """Write `U` with its checksum. The file appears whole or not at all, and replaces only another gauge file.

    `format` is ildg, scidac, nersc, milc, openqcd or ddalphaamg. By default the suffix decides, and any other suffix
    means ildg. `precision` is 32 or 64, and by default the field's own, where the format has it.
    """
    if not isinstance(U, GaugeField) or not isinstance(path, str | os.PathLike):
        raise InputError(f"save_gauge takes a path and a GaugeField, not {type(path).__name__} and {type(U).__name__}")
    write_gauge(Path(path), U, format, precision)
