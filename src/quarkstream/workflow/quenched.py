"""Writes a quenched ensemble to a folder, or goes on with the one that is there."""

import json
import os
import re
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from quarkstream import progress
from quarkstream.arguments import check_target
from quarkstream.errors import InputError, naming
from quarkstream.files import GAUGE_FIELD, atomic_path, kind_of
from quarkstream.gauge import heatbath, plaquette, quenched_ensemble
from quarkstream.io import load_gauge
from quarkstream.io.formats import FORMATS
from quarkstream.io.save import write_gauge
from quarkstream.lattice import GaugeField, Lattice
from quarkstream.workflow.results import differences

RECORD, FORMAT, VERSION = ".generate.json", "quarkstream generate", 1
_EXISTS = "the file exists: choose another --out, or replace it with --force"


@dataclass(frozen=True)
class Chain:
    """All that the fields depend on, besides the lattice."""

    beta: float
    seed: int
    thermalisation: int
    separation: int
    overrelaxation: int
    boundary: str
    format: str
    cg: float = 1.0


def write_ensemble(out: Path, lattice: Lattice, chain: Chain, count: int, force: bool) -> dict[Path, float]:
    """The plaquette of each of the `count` files. Those that the same chain has left in `out` are kept."""
    steps = (chain.thermalisation, chain.separation, chain.overrelaxation)
    try:
        fields = quenched_ensemble(lattice, chain.beta, count, chain.seed, *steps, boundary=chain.boundary, cG=chain.cg)
    except InputError as error:
        raise InputError(f"--{error}".replace("--cG", "--cg")) from None
    if chain.cg != 1 and chain.boundary != "open":
        raise InputError("--cg is the coefficient of an open boundary: add --boundary open")
    module, suffixes, precisions = FORMATS[chain.format]
    parameters = asdict(chain) | {"dims": list(lattice.dims)}
    digits, plaquettes = (None if force else _earlier(out, parameters)) or (max(len(str(count - 1)), 4), [])
    files = [out / f"conf_{number:0{digits}}{suffixes[0]}" for number in range(count)]
    while plaquettes and not (out / f"conf_{len(plaquettes) - 1:0{digits}}{suffixes[0]}").exists():
        plaquettes.pop()
    done = len(plaquettes) if len(plaquettes) < count else 0  # with nothing to add, the files are in the way
    # The record follows its field, so one field more than it lists may be this chain's own.
    _prepare_folder(files[done:], module.template(chain.format, lattice.dims, precisions[0]).nbytes, force, done > 0)
    strangers = [] if done else sorted(set(_fields_in(out)) - set(files[:1]))
    if strangers and not force:
        raise InputError(f"{strangers[0]}: {_EXISTS}")
    lattice.ranks.barrier()
    U, plaquettes = load_gauge(files[done - 1], lattice.device) if done else None, plaquettes[:done]
    if U is not None and (U.lattice is not lattice or abs(plaquette(U) - plaquettes[-1]) > 1e-7):
        raise InputError(
            f"{files[done - 1]} is not the field that this chain wrote: move it away to have it made again"
        )
    for number in range(done, count):
        if done and U is not None:
            updates = chain.thermalisation + (number - 1) * chain.separation
            U = heatbath(U, chain.beta, chain.separation, chain.seed, chain.overrelaxation, updates, cG=chain.cg)
        else:
            U = next(fields)
        if not force and files[number].exists():
            _check_is_ours(files[number], U)
        written = write_gauge(files[number], U, chain.format, None, force)
        plaquettes.append(plaquette(U) if chain.boundary == "open" else float(written.plaquette or 0))
        if lattice.ranks.is_root:
            while strangers:  # only now that the new chain has begun, and before the two could be mixed
                strangers.pop().unlink()
            record = {"format": FORMAT, "version": VERSION, "parameters": parameters, "digits": digits}
            with naming(out / RECORD), atomic_path(out / RECORD) as temporary:
                temporary.write_text(json.dumps(record | {"plaquettes": plaquettes}))
        progress.report("Fields", (number + 1) / count)
    lattice.ranks.barrier()
    return {file: value for file, value in zip(files, plaquettes) if file.exists()}


def _fields_in(out: Path) -> list[Path]:
    """Those with names that `generate` gives, in any format."""
    suffixes = {entry.suffixes[0] for entry in FORMATS.values()}
    named = (file for file in out.iterdir() if re.fullmatch("conf_[0-9]{4,}", file.stem) and file.suffix in suffixes)
    return [file for file in named if kind_of(file) == GAUGE_FIELD]


def _earlier(out: Path, parameters: dict[str, object]) -> tuple[int, list[float]] | None:
    """The digits in the names of the fields that are there, and their plaquettes."""
    if not (out / RECORD).is_file() or not any(out.glob("conf_*")):
        return None
    try:
        record = json.loads((out / RECORD).read_bytes())
        is_ours = (record["format"], record["version"]) == (FORMAT, VERSION)
        changes, found = differences(record["parameters"], parameters), (record["digits"], record["plaquettes"])
    except (ValueError, KeyError, TypeError):
        is_ours = False
    if not is_ours:
        raise InputError(f"{out / RECORD}: this is not the record of an ensemble that this quarkstream can extend")
    if changes:
        raise InputError(
            f"{out} holds another chain ({'; '.join(changes[:3])}): choose another --out, or replace it with --force"
        )
    return found


def _check_is_ours(file: Path, U: GaugeField) -> None:
    found = load_gauge(file, U.device)
    if found.lattice is not U.lattice or (found - U).norm2()[0] > 1e-10 * U.lattice.volume:
        raise InputError(f"{file}: {_EXISTS}")


def _prepare_folder(files: list[Path], bytes_each: int, force: bool, owns_first: bool) -> None:
    """Make their folder, unless the files would replace others or fill the disk."""
    out, names = files[0].parent, [file.name for file in files]
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not nearest.is_dir():
        raise InputError(f"--out: {nearest} is a file, not a folder")
    existing = sorted(set(names[owns_first:]).intersection(os.listdir(out))) if out.exists() else []
    needed, free = (len(names) - len(existing)) * bytes_each, shutil.disk_usage(nearest).free
    if needed > free:
        raise InputError(
            f"--count {len(names)} needs {needed / 1e9:.3g} GB, but {nearest} has {free / 1e9:.3g} GB free"
        )
    out.mkdir(parents=True, exist_ok=True)
    for file in (out / name for name in existing or names[:1]):
        with naming(file):
            check_target(file)
            if existing and not force:
                raise InputError(_EXISTS)
