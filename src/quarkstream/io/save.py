"""Writes gauge files."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from quarkstream.arguments import check_target
from quarkstream.errors import InputError, naming
from quarkstream.files import GAUGE_FIELD, atomic_path
from quarkstream.io.formats import FORMATS, choose_format
from quarkstream.io.header import Header
from quarkstream.io.payload import Payload, write_at
from quarkstream.io.verification import verify
from quarkstream.kernel import F32, F64
from quarkstream.lattice import GaugeField
from quarkstream.lattice.ranks import Ranks


@contextmanager
def shared_atomic_path(path: Path, ranks: Ranks, force: bool = False) -> Iterator[Path]:
    """An empty temporary file that all ranks see. It replaces `path` once all of them have finished."""
    with ExitStack() as stack:
        temporary = path
        if ranks.is_root:
            temporary = stack.enter_context(atomic_path(path, force))
            temporary.touch()
        yield ranks.broadcast(temporary)
        ranks.barrier()
    ranks.barrier()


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
        plaquette, link_trace = verify(U)
        header = replace(header, plaquette=plaquette, link_trace=link_trace)
        header = replace(header, offset=len(module.frame(header)[0]))  # a checksum always takes the same room
        payload = Payload(header, U.lattice)
        array = payload.empty()
        header.order.pack(U, array)
        with shared_atomic_path(path, U.lattice.ranks, force) as temporary:
            payload.write(array, temporary, f"Writing {path.name}")
            checksum = payload.checksum()
            header = replace(header, checksum=header.checksum and checksum)
            if U.lattice.ranks.is_root:
                with temporary.open("r+b") as file:
                    for data, position in zip(module.frame(header), (0, header.offset + header.nbytes)):
                        write_at(file.fileno(), data, position)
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
