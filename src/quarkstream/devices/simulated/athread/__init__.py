"""Exports a tiled kernel as C for Sunway's athread run-time. It has never met a real Sunway compiler."""

from pathlib import Path

import numpy as np

from quarkstream.dataflow import Machine
from quarkstream.devices.simulated.athread.printer import print_tile
from quarkstream.devices.simulated.schedule import Schedule
from quarkstream.errors import InputError
from quarkstream.files import atomic_path

VERSION = 1  # of schedule.bin
_FIXED = ("Makefile", "host.c", "slave.c", "main.c")


def write_athread(folder: Path, machine: Machine, schedule: Schedule, numbers: int) -> list[Path]:
    """The fixed sources walk schedule.bin; kernel.h and tile.h are what depends on the kernel."""
    if not machine.chip.cores.one_queue or machine.chip.group_size != 64:
        raise InputError(f"athread C is for groups of 64 in-order cores, as on sunway, and not for {machine.name}")
    files = {name: Path(__file__).with_name(name).read_bytes() for name in _FIXED}
    files["kernel.h"] = _header(schedule, numbers).encode()
    files["tile.h"] = print_tile(schedule).encode()
    files["schedule.bin"] = _schedule_file(schedule)
    is_an_export = all((folder / name).exists() for name in _FIXED)  # else a kernel.h there is the user's own
    for name, content in files.items():
        if (
            (name in _FIXED or not is_an_export)
            and (folder / name).exists()
            and (folder / name).read_bytes() != content
        ):
            raise InputError(f"{folder / name} exists and differs from the exported one: export to another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        with atomic_path(folder / name) as temporary:
            temporary.write_bytes(content)
    return [folder / name for name in files]


def _schedule_file(schedule: Schedule) -> bytes:
    """The version, a `task` for each step and core, the `transfer`s, and the tiles' neighbour tables."""
    tasks = np.zeros((schedule.step.max() + 1, 64, 5), "<i8")
    counts = schedule.counts
    tasks[schedule.step, schedule.core] = np.column_stack(
        [schedule.size, counts.sum(1).cumsum() - counts.sum(1), counts]
    )
    transfers = np.column_stack([schedule.transfers[name] for name in ("other", "far", "near", "size")]).astype("<i8")
    return b"".join(
        part.tobytes() for part in (np.array(VERSION, "<i8"), tasks, transfers, schedule.tables.astype("<u4"))
    )


def _header(schedule: Schedule, numbers: int) -> str:
    kernel, trace = schedule.kernel, schedule.kernel.trace
    arrays, slots = schedule.arrays, range(len(trace.storages))
    sizes = [array.cuts[-1] if (array := arrays[s]) else kernel.site_bytes(s) * (s in kernel.sums) for s in slots]
    sums = []  # for each: its Scalars, their components, the one that is summed, and its place in a tile's partial sums
    for slot, component in (node.attr for node in trace.sums):
        first = schedule.sum_offsets[kernel.sums.index(slot)] // 8
        sums.append(f"{{{slot}, {trace.storages[slot].element.components}, {component}, {first}}}")
    constants = {
        "VERSION": VERSION, "FIELDS": len(slots), "NUMBERS": numbers, "COLUMNS": trace.columns, "CORES": 64,
        "STEPS": schedule.step.max() + 1, "TILES": len(schedule.size), "TRANSFERS": len(schedule.transfers),
        "MOST_TRANSFERS": schedule.counts.sum(1).max(), "BUFFER_BYTES": schedule.buffer_bytes,
        "TABLE_BYTES": schedule.tables.nbytes, "SUMS": len(sums), "TILE_SUM_BYTES": schedule.sums_bytes,
        "FIELD_BYTES": _braces(sizes),
        "FIELD_IS_READ": _braces([int(arrays[s] is not None and _is_read(schedule, s)) for s in slots]),
        "FIELD_IS_WRITTEN": _braces([int(s in trace.written or s in kernel.sums) for s in slots]),
        "PLANES": _braces([array.planes if array else 1 for array in arrays]),
        "PLANE_PITCH": _braces([array.plane_pitch if array else 0 for array in arrays]),
        "SUM_PLACES": _braces([*sums, "{0}"]),
    }  # fmt: skip
    fields = "".join(
        f" *   field {slot}: {storage.type.dtype}, {'complex' if storage.element.is_complex else 'real'} "
        f"{list(storage.element.shape)}, {storage.columns} columns, {sizes[slot]} bytes\n"
        for slot, storage in enumerate(trace.storages)
    )
    defines = "".join(f"#define {name} {value}\n" for name, value in constants.items())
    return f"""/* The kernel {trace.name}, tiled by quarkstream: {schedule.shape}.
 * Fields are [site, component, column] in the device's site order: the bytes of their `data`.
{fields} */
#include <stdint.h>

{defines}
typedef struct {{ int64_t sites, first_transfer, gets, pulls, puts; }} task;
/* `other` is an array, or for a pull a core. `far` is an offset there, and `near` one in the core's own buffer. */
typedef struct {{ int64_t other, far, near, size; }} transfer;
typedef struct {{
  char *arrays[FIELDS + 2]; /* the fields, the tiles' neighbour tables and their partial sums */
  task *tasks;
  transfer *transfers;
  double numbers[NUMBERS + 1];
}} job;

/* Returns the contents of schedule.bin, or NULL if the file is missing or belongs to another kernel. */
void *kernel_load_schedule(const char *path);
/* Runs the kernel once, after athread_init. Returns 0 on success. */
int kernel_run(void *schedule, void *const fields[FIELDS], const double *numbers);
"""


def _is_read(schedule: Schedule, slot: int) -> bool:
    """A field that is written on only some of its sites keeps the rest, so it counts as read."""
    kernel, array = schedule.kernel, schedule.arrays[slot]
    is_covered = array and array.cuts[-1] == schedule.size.sum() * kernel.site_bytes(slot)
    return not is_covered or slot in kernel.lookups or any(each.slot == slot and each.reads for each in kernel.operands)


def _braces(items: list[int] | list[str]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"
