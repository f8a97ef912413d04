"""Laplacian modes, perambulators and elementals: in HDF5, or as EasyDistillation has them if the name ends in .npy."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from quarkstream.arguments import check_phases, show_dims, whole_number
from quarkstream.devices import Device
from quarkstream.dirac.distilled import (
    ElementalLabel,
    Elementals,
    Perambulator,
    PerambulatorLabel,
    QuarkLabel,
    basis_of,
    check_modes,
    check_perambulators,
)
from quarkstream.dirac.laplace import NO_PHASES
from quarkstream.dirac.laplace_modes import LaplaceModes
from quarkstream.errors import InputError
from quarkstream.io.stacks import Stack, is_npy, reading_stack, write_stack
from quarkstream.kernel.storage import COLOUR_VECTOR
from quarkstream.lattice import Field, Lattice
from quarkstream.lattice.planes import as_matrices, fill_from_matrices
from quarkstream.lattice.ranks import world

File = str | os.PathLike[str]
MODES, PERAMBULATORS, ELEMENTALS = (f"quarkstream {kind}" for kind in ("modes", "perambulators", "elementals"))
# EasyDistillation's order
_DERIVATIVES = tuple("".join(path) for length in range(4) for path in product("xyz", repeat=length))
_SINGLE = 1e-4  # what files that were computed in single precision stay within


def _whole_slices(V: Field) -> Iterator[np.ndarray]:
    """[n, z, y, x, colour] of each time in turn, on every rank."""
    lattice = V.lattice
    for time in range(lattice.dims[3]):
        local, mine = time - lattice.origin[3], None
        if 0 <= local < lattice.local_dims[3]:
            matrix = V.device.xp.ascontiguousarray(as_matrices(V, range(local, local + 1))[0].T)
            mine = lattice.box[1:], V.device.to_host(matrix).reshape(V.columns, *lattice.local_shape[1:], 3)
        whole = np.empty((V.columns, *lattice.shape[1:], 3), complex)
        for box, part in filter(None, lattice.ranks.gather(mine)):
            whole[:, *box] = part
        yield whole


def save_modes(path: File, modes: LaplaceModes) -> None:
    """The vectors as [t, n, z, y, x, colour]. A .npy file holds nothing else."""
    V = check_modes(modes, "save_modes").vectors
    shape = (V.lattice.dims[3], V.columns, *V.lattice.shape[1:], 3)
    extras = {"eigenvalues": modes.values, "residuals": modes.residuals, "boundary": np.array(modes.boundary)}
    write_stack(Path(path), MODES, shape, _whole_slices(V), extras, {}, V.lattice.ranks)


def load_modes(
    path: File, device: str | Device = "auto", count: int | None = None, *, boundary: Sequence[complex] = NO_PHASES
) -> LaplaceModes:
    """The first `count` vectors, or all. From a .npy file they have no values (NaN), and the phases `boundary`."""
    with reading_stack(Path(path), MODES) as stack:
        _expect(stack, "t, n, z, y, x, colour", stack.shape[5:] == (3,))
        count = stack.shape[1] if count is None else whole_number("count", count, 1, stack.shape[1])
        lattice = Lattice((*stack.shape[4:1:-1], stack.shape[0]), device)
        V, products = Field.empty(lattice, COLOUR_VECTOR, columns=count), np.zeros((stack.shape[0], count, 2), complex)
        for local, time in enumerate(range(stack.shape[0])[lattice.box[0]]):
            rows = np.ascontiguousarray(stack[time][:count, *lattice.box[1:]]).reshape(count, -1)
            matrix = V.device.xp.ascontiguousarray(V.device.asarray(rows).T)
            fill_from_matrices(V, range(local, local + 1), matrix[None])
            products[time] = V.device.to_host(matrix.T @ matrix[:, [0, -1]].conj())
        if not abs(lattice.ranks.sum(products) - np.eye(count)[:, [0, -1]]).max() < _SINGLE:
            raise InputError(f"its vectors are not orthonormal on each slice of {show_dims(lattice.dims)}")
        unknown = np.full((count, stack.shape[0]), np.nan)
        values, residuals = (stack.extras.get(key, unknown)[:count] for key in ("eigenvalues", "residuals"))
        phases = stack.extras.get("boundary", check_phases(boundary)[:3])
        return LaplaceModes(values, V, residuals, 0, tuple(map(complex, phases)))


def _expect(stack: Stack, axes: str, fits: bool) -> None:
    if not fits:
        raise InputError(f"its array has shape {stack.shape}, but should have axes [{axes}]")


def save_perambulators(path: File, perambulators: Perambulator | Sequence[Perambulator]) -> None:
    """Of one quark, as [source time, (t - source time) mod T, ...]. A .npy file takes times 0, 1, 2 and so on."""
    several = check_perambulators(perambulators, "the perambulators")
    several.sort(key=lambda each: (each.label.is_adjoint, each.label.time))
    sources = [(each.label.time, each.label.is_adjoint) for each in several]
    if is_npy(Path(path)) and sources != [(time, False) for time in range(len(several))]:
        raise InputError(f"{path}: a .npy file cannot name its source times, so they must be 0, 1, 2 and so on")
    quark = asdict(several[0].label.quark)
    extras = {
        "basis": several[0].basis,
        "sources": np.array(sources),
        "time_phase": np.array([quark.pop("time_phase")]),
    }
    rows = (np.roll(each[:], -each.label.time, axis=0) for each in several)
    write_stack(Path(path), PERAMBULATORS, (len(several), *several[0].shape), rows, extras, quark, world())


def _foreign_basis(modes: LaplaceModes | None, slices: int, count: int) -> np.ndarray:
    if modes is None:
        raise InputError("a .npy file does not name its basis: pass the modes that it was made with")
    basis = basis_of(check_modes(modes, "a .npy file"))
    if len(basis) != slices or basis.shape[1] > count:
        raise InputError(
            f"it has {count} vectors on {slices} slices, but the modes have {basis.shape[1]} on {len(basis)}"
        )
    return basis


def _foreign_quark(first: np.ndarray, time_boundary: complex) -> QuarkLabel:
    """What the numbers themselves tell. `first` is from one source time, and starts on it."""
    within, signs = first[0], np.multiply.outer([1, 1, -1, -1], [1, 1, -1, -1])[:, :, None, None]
    is_hermitian = abs(within - signs * within.conj().transpose(1, 0, 3, 2)).max() <= _SINGLE * abs(within).max()
    phase = complex(check_phases((1, 1, 1, time_boundary))[3])
    return QuarkLabel("that of a .npy file", 0.0, phase, not first.any(axis=(1, 2, 3, 4)).all(), bool(is_hermitian))


def load_perambulators(
    path: File, modes: LaplaceModes | None = None, *, times: Sequence[int] | None = None, time_boundary: complex = -1
) -> list[Perambulator]:
    """One for each source time. The other arguments say what a .npy file does not: `times` are 0, 1, ... by default."""
    with reading_stack(Path(path), PERAMBULATORS) as stack:
        shape = stack.shape
        _expect(stack, "t0, t, 4, 4, n, n", len(shape) == 6 and shape[2:5] == (4, 4, shape[5]))
        if is_npy(Path(path)):
            basis, quark = (
                _foreign_basis(modes, shape[1], shape[5]),
                _foreign_quark(stack[shape[0] // 2], time_boundary),
            )
            listed = range(shape[0]) if times is None else np.ravel(times)
            sources = [(whole_number("a source time", time, most=shape[1] - 1), False) for time in listed]
            if len(sources) != shape[0]:
                raise InputError(f"it has {shape[0]} source times, but times lists {len(sources)}")
        else:
            basis, sources = stack.extras["basis"], stack.extras["sources"].tolist()
            quark = QuarkLabel(**stack.description, time_phase=complex(stack.extras["time_phase"][0]))
        count = basis.shape[1]
        return [
            Perambulator.of(
                np.roll(stack[row][..., :count, :count], time, axis=0),
                PerambulatorLabel(quark, time, bool(kind)),
                basis,
            )
            for row, (time, kind) in enumerate(sources)
        ]


def save_elementals(path: File, elementals: Elementals) -> None:
    """A .npy file takes those of mesons, with the derivatives "", "x", "y", "z", "xx", "xy" and so on."""
    if not isinstance(elementals, Elementals) or not hasattr(elementals, "label"):
        raise InputError("elementals must be as meson_elementals or baryon_elementals gave them")
    if is_npy(Path(path)) and elementals.label.derivatives != _DERIVATIVES[: len(elementals)]:
        raise InputError(
            f"{path}: a .npy file takes mesons, with derivatives in the order {_DERIVATIVES[:7]} and so on"
        )
    extras = {"basis": elementals.basis}
    write_stack(Path(path), ELEMENTALS, elementals.shape, elementals[:], extras, asdict(elementals.label), world())


def load_elementals(path: File, modes: LaplaceModes | None = None, *, momenta: Any = None) -> Elementals:
    """`modes` and `momenta` say what a .npy file does not."""
    with reading_stack(Path(path), ELEMENTALS) as stack:
        shape, described = stack.shape, stack.description
        if is_npy(Path(path)):
            fits = len(shape) == 5 and shape[3] == shape[4] and shape[0] <= len(_DERIVATIVES)
            _expect(stack, "derivative, momentum, t, n, n", fits)
            if np.shape(momenta) != (shape[1], 3):
                raise InputError(f"a .npy file does not name its momenta: pass a list of its {shape[1]}")
            basis = _foreign_basis(modes, shape[2], shape[3])
            described = {"derivatives": _DERIVATIVES[: shape[0]], "momenta": np.array(momenta, float).tolist()}
        else:
            basis = stack.extras["basis"]
        derivatives = tuple(each if isinstance(each, str) else tuple(each) for each in described["derivatives"])
        values = np.array([stack[row][..., : basis.shape[1], : basis.shape[1]] for row in range(shape[0])])
        return Elementals.of(values, ElementalLabel(derivatives, tuple(map(tuple, described["momenta"]))), basis)
