"""The quark propagator between Laplacian modes."""

from math import ceil
from numbers import Number
from typing import Any

import numpy as np

from quarkstream import progress
from quarkstream.arguments import check_tol, require_type, whole_number
from quarkstream.devices import Kernel, Scalars
from quarkstream.devices.dense import long_overlaps
from quarkstream.dirac import Action, WilsonClover
from quarkstream.dirac.distilled import Perambulator, PerambulatorLabel, QuarkLabel, basis_of, check_modes
from quarkstream.dirac.laplace import spatial_neighbours, spatial_phases
from quarkstream.dirac.laplace_modes import LaplaceModes
from quarkstream.errors import InputError
from quarkstream.kernel.algebra import inner, where
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import SPINOR, Layout
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice import Field, GaugeField, Lattice, Spinor
from quarkstream.lattice.boundary import TIME, Phases
from quarkstream.lattice.planes import as_matrices
from quarkstream.lattice.random import fill_with_signs
from quarkstream.measure.distillation.slice_groups import local_groups
from quarkstream.measure.gammas import gamma_matrix
from quarkstream.solvers.memory import fits, require_memory

_FIELDS_PER_SOLVE = 4  # about, with the source and the solution


@Kernel
def _hop_overlap(x: Site, V: TracedArray, U: TracedArray, phases: Phases, total: TracedArray) -> None:
    total.accumulate(inner(V[x], spatial_neighbours(x, U, V, phases)).real)


def is_complete(modes: LaplaceModes) -> bool:
    lattice = modes.vectors.lattice
    return modes.vectors.columns == 3 * lattice.volume // lattice.dims[TIME]


def check_links(modes: LaplaceModes, U: GaugeField, whose: str) -> None:
    """However U was smeared for them, low modes are smooth on it. On another configuration they are noise."""
    require_type(U, GaugeField, "distillation")
    V, lattice = modes.vectors, U.lattice
    if V.lattice is not lattice:
        raise InputError(f"the modes are on {V.lattice!r}, but {whose} on {lattice!r}")
    own, total = 6 - np.nan_to_num(modes.values[0].mean(), nan=1), Scalars(U.device)
    _hop_overlap(V[0], U, spatial_phases(lattice, (*modes.boundary, 1)), total)
    if own > 1 and total.get()[0] / lattice.dims[TIME] < 0.1 * own and not is_complete(modes):
        raise InputError(f"the modes belong to another gauge field, or another gauge, than {whose}")


def _is_gamma5_hermitian(D: Action) -> bool:
    """A user's action is put to the test, if it acts on the fields that it solves for."""
    if type(D) is WilsonClover or type(D).solve is not Action.solve:
        return not getattr(D, "twisted_mass", 0)
    fill_with_signs(psi := Spinor.empty(D.lattice), seed=0)
    product = D @ psi
    return bool(abs(psi.inner(gamma_matrix("g5") @ product)[0].imag) < 1e-12 * product.norm2()[0])


def describe_quark(D: Action, modes: LaplaceModes) -> QuarkLabel:
    """It refuses an action that cannot be distilled in this basis."""
    if not isinstance(D, Action) or D.element != SPINOR:
        raise InputError(f"distillation needs an action with spin, such as WilsonClover, not {type(D).__name__}")
    check_links(modes, D.U, "the action")
    if not np.allclose(modes.boundary, D.boundary[:3]) and not is_complete(modes):
        raise InputError("the action and the modes differ in their spatial phases: give both the same boundary")
    D.update()
    listed = {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in vars(D).items()}
    plain = {
        key: value
        for key, value in sorted(listed.items())
        if isinstance(value, Number | tuple | list) and key[0] != "_"
    }
    parameters = ", ".join(f"{key}={value}" for key, value in plain.items() if key not in ("role", "is_adjoint"))
    field, is_open = float(np.frombuffer(D.fingerprint)[0]), D.time_boundary.is_open
    return QuarkLabel(f"{type(D).__name__}({parameters})", field, D.boundary[TIME], is_open, _is_gamma5_hermitian(D))


@Kernel
def _sources(x: Site, out: TracedArray, V: TracedArray, first: Any, coordinates: TracedArray, time: Any) -> None:
    vector = where(coordinates[x][TIME] == time, V[x, first + x.column // 4], 0)
    out[x] = [where(x.column % 4 == 3 - spin, vector, 0) for spin in range(4)]


def overlapping_source(lattice: Lattice, vectors: int) -> Spinor:
    """Room for `_sources` in a quarter of the memory. Each vector stands between three zeros, and its four columns are
    windows that slide over it."""
    layout = Layout(tuple(range(SPINOR.components)), 24 * vectors, 24, pack=4, column_stride=6)
    data = lattice.device.empty(24 * vectors * lattice.local_volume + 18, float)
    return Spinor(lattice.sites, SPINOR, F64, 4 * vectors, layout, data)


def _batch_width(V: Field) -> int:
    each = 4 * 8 * SPINOR.components * V.lattice.local_volume
    require_memory(V.lattice, 2 * each + 256 * V.lattice.dims[TIME] * V.columns**2, "a perambulator")
    widest = 4 if V.device.is_gpu else 3  # a CPU gains little from more, and has a propagator's kernels already
    most = next((n for n in range(widest, 1, -1) if fits(V.lattice, _FIELDS_PER_SOLVE * n * each)), 1)
    return ceil(V.columns / ceil(V.columns / most))


def _projected(V: Field, solution: Field) -> Any:
    """A device array [this rank's t, sink spin, source spin, sink n, source n]."""
    device, groups = V.device, local_groups(V.lattice, max(V.nbytes, solution.nbytes))
    parts = [long_overlaps(device, as_matrices(V, group), as_matrices(solution, group)) for group in groups]
    return (
        device.xp.concatenate(parts)
        .reshape(-1, V.columns, 4, solution.columns // 4, 4)[..., ::-1]
        .transpose(0, 2, 4, 1, 3)
    )


def perambulator(D: Action, modes: LaplaceModes, time: int, tol: float = 1e-10, **options: Any) -> Perambulator:
    """V(t)† D⁻¹ V(time), with axes [t, sink spin, source spin, sink n, source n], where t is the lattice's time.

    The sources are made, solved and projected a few at a time. `tol` and the `options` go to `D.solve`.
    """
    V, quark = check_modes(modes, "a perambulator").vectors, describe_quark(D, modes)
    lattice, count, tol = V.lattice, V.columns, check_tol(tol)
    time = whole_number("time", time, most=lattice.dims[TIME] - 1)
    D.time_boundary.check_quark_time("the source", time)
    values, width = V.device.xp.zeros((lattice.dims[TIME], 4, 4, count, count), complex), _batch_width(V)
    source = overlapping_source(lattice, width) if V.device.is_gpu else Spinor.empty(lattice, columns=4 * width)
    for done in range(0, count, width):
        first = min(done, count - width)  # a narrower last batch would need kernels and workspace of its own
        _sources(source, V, np.uint32(first), lattice.coordinates, np.uint32(time), columns=source.columns)
        values[lattice.box[0], ..., first : first + width] = _projected(V, D.solve(source, tol, **options))
        progress.report("perambulator", (done + width) / count)
    whole = lattice.ranks.sum(V.device.to_host(values))
    return Perambulator.of(whole, PerambulatorLabel(quark, time, D.is_adjoint), basis_of(modes))
