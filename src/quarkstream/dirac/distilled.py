"""Arrays in the space of Laplacian modes. They remember what they were made from, so that they are not mixed up."""

from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np

from quarkstream.dirac.laplace_modes import LaplaceModes
from quarkstream.errors import InputError
from quarkstream.kernel.storage import COLOUR_VECTOR
from quarkstream.lattice.planes import at_spatial_origin

Label = TypeVar("Label")
Momentum = tuple[float, float, float]
_ROUNDING = 1e-5  # vectors may have been stored in single precision


def check_modes(modes: Any, purpose: str) -> LaplaceModes:
    if not isinstance(modes, LaplaceModes) or modes.vectors.element != COLOUR_VECTOR:
        raise InputError(f"{purpose} needs modes from laplacian_eigenpairs or load_modes, not {type(modes).__name__}")
    return modes


def basis_of(modes: LaplaceModes) -> np.ndarray:
    """What tells one basis from another, and even from itself with other phases: its vectors at one point of space."""
    return at_spatial_origin(modes.vectors)


def check_basis(found: np.ndarray, wanted: np.ndarray, what: str) -> None:
    if found.shape != wanted.shape:
        (times, count), (our_times, our_count) = found.shape[:2], wanted.shape[:2]
        raise InputError(f"{what} has {count} vectors on {times} slices, not {our_count} on {our_times}")
    if not abs(found - wanted).max() <= _ROUNDING * abs(wanted).max():
        raise InputError(f"{what} is in another basis: its modes have another gauge field, smearing or phases")


@dataclass(frozen=True)
class QuarkLabel:
    """What contractions need to know of an action."""

    action: str  # its name and parameters
    field: float  # a weighted sum of its links, or 0 if they are not known
    time_phase: complex
    is_open: bool
    is_gamma5_hermitian: bool

    def check_same(self, other: "QuarkLabel", what: str) -> None:
        if abs(self.field - other.field) > 1e-6 * (abs(self.field) + 100):
            raise InputError(f"{what} come from different gauge fields")
        if (self.action, self.time_phase) != (other.action, other.time_phase):
            raise InputError(f"{what} come from different actions: {self.action} and {other.action}")


@dataclass(frozen=True)
class PerambulatorLabel:
    quark: QuarkLabel
    time: int
    is_adjoint: bool = False  # whether it is that of D†


@dataclass(frozen=True)
class ElementalLabel:
    derivatives: tuple[Any, ...]
    momenta: tuple[Momentum, ...]


class Labelled(np.ndarray, Generic[Label]):
    """An array with a `label` and a `basis`. Whatever is computed from it, or cut out of it, is a plain array."""

    label: Label
    basis: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, label: Label, basis: np.ndarray) -> Self:
        array = values.view(cls)
        array.label, array.basis = label, basis
        return array

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __reduce__(self) -> Any:
        plain = np.asarray(self)
        return (type(self).of, (plain, self.label, self.basis)) if hasattr(self, "label") else plain.__reduce__()


class Perambulator(Labelled[PerambulatorLabel]):
    """[t, sink spin, source spin, sink n, source n], by lattice time."""


class Elementals(Labelled[ElementalLabel]):
    """[derivative, momentum, t], and then a mode for each quark."""


def check_perambulators(given: Any, what: str) -> list[Perambulator]:
    """One or several, of one quark in one basis."""
    several = list(given) if isinstance(given, list | tuple) else [given]
    if not several or not all(isinstance(each, Perambulator) and hasattr(each, "label") for each in several):
        raise InputError(f"{what} must be as perambulator or load_perambulators gave them, which says their origin")
    for each in several[1:]:
        each.label.quark.check_same(several[0].label.quark, what)
        check_basis(each.basis, several[0].basis, f"among {what}, that from time {each.label.time}")
    if len({(each.label.time, each.label.is_adjoint) for each in several}) < len(several):
        raise InputError(f"{what} have a source time twice")
    return several
