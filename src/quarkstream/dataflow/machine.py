"""Machines, and the TOML files that describe them."""

import os
import tomllib
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from quarkstream.dataflow.chip import Chip
from quarkstream.dataflow.parameters import Section, marks, read_section, unmarked
from quarkstream.errors import InputError

VERSION = 1
MAX_FILE_BYTES = 2**20
FAMILIES = ("fp64", "fp32", "fp16", "bf16", "fp8", "fp6", "fp4", "int8")  # the types that a machine has rates for
_BUILT_IN = Path(__file__).with_name("machines")
_PARTS = {"chip" if name == "cores" else name: hint for name, hint in typing.get_type_hints(Chip).items()}
_SECTIONS = (*_PARTS, "roofline", "sustained", "errors", "network", "cost")


@dataclass(frozen=True)
class Roofline:
    """The peaks of one whole chip."""

    teraflops: dict[str, float]
    gigabytes: float
    gigabytes_per_second: float
    clock_ghz: float | None = None
    multiprocessors: int = 1
    compute_capability: float | None = None


@dataclass(frozen=True, eq=False)
class Machine:
    """A chip that can be simulated, or one of which only the roofline is known."""

    name: str
    description: str
    file: str
    roofline: Roofline
    parts: Chip | None = field(repr=False)
    table: dict[str, Any] = field(repr=False)

    @property
    def chip(self) -> Chip:
        if self.parts is None:
            raise InputError(f"{self.name} has only a roofline, so it cannot run dataflow programs")
        return self.parts

    @property
    def bandwidth(self) -> float:
        """The peak of main memory, in bytes a second."""
        return self.roofline.gigabytes_per_second * 1e9

    @property
    def memory_bytes(self) -> float:
        return self.roofline.gigabytes * 1e9

    def peak(self, dtype: str) -> float:
        """Flops a second of the chip's fastest unit for `dtype`."""
        family = dtype.split("_")[0]
        if family not in self.roofline.teraflops:
            raise InputError(f"{self.name} has no {dtype} arithmetic: it has {', '.join(self.roofline.teraflops)}")
        return self.roofline.teraflops[family] * 1e12

    def section(self, name: str, kind: type[Section]) -> Section:
        """A further section of the file, such as [network], checked against the dataclass `kind`."""
        return read_section(kind, self.table.get(name), self.file, name)

    def parameters(self) -> list[tuple[str, Any, str]]:
        """Each parameter's name, its value, and whether that is published, fitted or assumed."""
        return list(marks(self.table))


def built_in_machines() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def machine_path(name: str | os.PathLike[str]) -> Path:
    """The file of a built-in machine, or the file `name`."""
    if name in built_in_machines():
        return _BUILT_IN / f"{name}.toml"
    if not os.path.isfile(name):
        raise InputError(f"unknown machine {str(name)!r}: choose {', '.join(built_in_machines())} or a TOML file")
    return Path(name)


def load_machine(name: str | os.PathLike[str] | Machine) -> Machine:
    """A built-in machine, or the one in a TOML file."""
    if isinstance(name, Machine):
        return name
    path = machine_path(name)
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: a machine file has at most {MAX_FILE_BYTES} bytes")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not TOML in UTF-8: {error}") from None
    return machine_from_table(table, str(path))


def machine_from_table(table: dict[str, Any], file: str) -> Machine:
    if table.get("version") != VERSION:
        raise InputError(f"{file}: a machine file starts with version = {VERSION}")
    table = _with_inherited(table, file) if "like" in table else table
    for key, value in table.items():
        if key not in ("version", "name", "description", *_SECTIONS):
            raise InputError(f"{file}: unknown section or key {key!r}; the sections are {', '.join(_SECTIONS)}")
        if key in ("name", "description") and not isinstance(value, str):
            raise InputError(f"{file}: {key} must be text in quotes")
    if "roofline" not in table:
        chip = _read_chip(table, file)
        roofline = _roofline_of(chip)
    elif any(section in table for section in _PARTS):
        raise InputError(f"{file}: give either [roofline] or the sections of a chip, from which the roofline follows")
    else:
        chip, roofline = None, read_section(Roofline, table["roofline"], file, "roofline")
    for dtype in roofline.teraflops:
        if dtype not in FAMILIES:
            raise InputError(f"{file}: unknown type {dtype!r}; rates are given for {', '.join(FAMILIES)}")
    return Machine(table.get("name", Path(file).stem), table.get("description", ""), file, roofline, chip, table)


def _with_inherited(table: dict[str, Any], file: str) -> dict[str, Any]:
    """A card that is `like` a built-in one gives only its data sheet. Its collectives start at its own clock's pace."""
    own = {key: value for key, value in table.items() if key != "like"}
    if table["like"] not in built_in_machines() or not (model := load_machine(table["like"])).roofline.clock_ghz:
        raise InputError(f"{file}: like must name a built-in card such as h200, not {table['like']!r:.40}")
    clock = read_section(Roofline, own.get("roofline"), file, "roofline").clock_ghz or model.roofline.clock_ghz
    network, pace = dict(model.table["network"]), model.roofline.clock_ghz / clock
    (nearest, *further), mark = unmarked(network["tier_microseconds"])
    network["tier_microseconds"] = {mark: [round(nearest * pace, 3), *further]}
    launch, mark = unmarked(network["launch_microseconds"])
    network["launch_microseconds"] = {mark: round(launch * pace, 3)}
    inherited = {"sustained": model.table["sustained"], "network": network}
    given = {name: own.get(name, {}) for name in inherited}
    return own | {name: inherited[name] | keys for name, keys in given.items() if isinstance(keys, dict)}


def _read_chip(table: dict[str, Any], file: str) -> Chip:
    parts: list[Any] = []
    for name, hint in _PARTS.items():
        kind, *optional = typing.get_args(hint) or (hint,)
        parts.append(None if optional and name not in table else read_section(kind, table.get(name), file, name))
    chip = Chip(*parts)
    if problem := chip.contradiction():
        raise InputError(f"{file}: {problem}")
    return chip


def _roofline_of(chip: Chip) -> Roofline:
    rates = dict(chip.vector.flops_per_cycle)
    if chip.tensor:
        rates |= {dtype: 2 * macs for dtype, macs in chip.tensor.macs_per_cycle.items()}
    return Roofline(
        {dtype: rate * chip.core_count * chip.hertz / 1e12 for dtype, rate in rates.items()},
        chip.memory.gigabytes * chip.memory_count,
        chip.memory.gigabytes_per_second * chip.memory_count,
    )
