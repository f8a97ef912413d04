"""A job's matrices of distilled correlators on one configuration."""

from collections.abc import Sequence
from functools import partial
from math import prod
from pathlib import Path

import numpy as np

from quarkstream import io, measure
from quarkstream.arguments import show_dims
from quarkstream.dirac import Action
from quarkstream.dirac.distilled import Perambulator, check_basis
from quarkstream.errors import InputError
from quarkstream.lattice.ranks import world
from quarkstream.measure.distillation.correlators import lines_of
from quarkstream.measure.distillation.evaluation import bytes_needed
from quarkstream.measure.distillation.lines import Solve
from quarkstream.measure.distillation.operators import Hadron
from quarkstream.measure.distillation.symmetries import cycled
from quarkstream.measure.distillation.wick import diagrams
from quarkstream.solvers.memory import require_memory
from quarkstream.workflow.correlators import PROPAGATOR_BYTES, unbiased_mean
from quarkstream.workflow.distillation.kept import KeptBasis
from quarkstream.workflow.distillation.tables import Basis, Matrix, has_spin
from quarkstream.workflow.job import Job
from quarkstream.workflow.quarks import Quarks
from quarkstream.workflow.record import Dataset, Record, Sheet

_VECTOR_BYTES = 48  # on each site
Wanted = tuple[str, int, bool]  # a perambulator's quark, source time, and whether it is the adjoint's


def _matrices(job: Job, basis: str) -> dict[str, Matrix]:
    return {name: matrix for name, matrix in (job.matrices or {}).items() if matrix.basis == basis}


def _has_vacuum(matrix: Matrix) -> bool:
    return any(diagrams(operator, None, matrix.quarks) for operator in matrix.interpolators)


def datasets(job: Job) -> dict[str, Dataset]:
    found = {}
    for label, basis in (job.distillation or {}).items():
        for name, matrix in _matrices(job, label).items():
            found[f"distilled/{name}"] = Dataset((basis.times, matrix.operators, matrix.operators))
            found[f"matrices/{name}"] = Dataset((matrix.operators, matrix.operators), required=False)
            found[f"sites/matrices.{name}"] = Dataset((basis.times,), required=False)
            if _has_vacuum(matrix):
                found[f"vacuum/{name}"] = Dataset((matrix.operators,))
    return found


def check(job: Job, dims: Sequence[int], is_open: bool) -> None:
    for label, basis in (job.distillation or {}).items():
        table, living = f"[distillation.{label}]", range(is_open, dims[3] - is_open)
        if not any(map(has_spin, job.quarks.values())):
            raise InputError(f"{table} needs a quark with spin")
        if not (basis.keep or _matrices(job, label)):
            raise InputError(f"{table} would be lost: use it in a table [matrices.NAME], or set keep = true")
        if basis.vectors > (room := 3 * prod(dims[:3])):
            raise InputError(f"{table}: vectors is {basis.vectors}, but a slice of {show_dims(dims)} holds only {room}")
        for time in set(basis.times).difference(living):
            raise InputError(f"{table}: times has {time}, but quarks live on slices {living[0]} to {living[-1]}")
        if is_open and len(basis.times) > 1 and _matrices(job, label):
            raise InputError(f"{table}: on an open field each time is different, so give each its own table")
    for name, matrix in (job.matrices or {}).items():
        if matrix.rotations and len(set(zip(dims[:3], job.action.boundary))) > 1:
            raise InputError(f"[matrices.{name}]: rotations need the same extent and boundary in x, y and z")


def bytes_per_site(job: Job) -> int:
    """The modes, with what the search for them or a solve needs besides."""
    counts = [basis.vectors for basis in (job.distillation or {}).values()]
    return max(
        (_VECTOR_BYTES * count + max(_VECTOR_BYTES * count // 2, PROPAGATOR_BYTES) for count in counts), default=0
    )


def _perambulators(job: Job, label: str, basis: Basis, record: Record) -> list[Wanted]:
    """Those that the matrices need, or without any, those of every quark."""
    if not (matrices := _matrices(job, label).values()):
        return [(name, time, False) for name, quark in job.quarks.items() if has_spin(quark) for time in basis.times]
    wanted, is_open = set(), record["configurations/boundary"] == "open"
    for quark, *ends in lines_of(entry for matrix in matrices for entry in matrix.diagrams):
        times = basis.times if any(ends) else range(is_open, int(record["configurations/dims"][3]) - is_open)
        kinds = {False, ends == [True, False] and bool(job.flavours[quark].twisted_mass)}
        wanted |= {(quark, time, is_adjoint) for time in times for is_adjoint in kinds}
    return sorted(wanted)


def files(job: Job, record: Record) -> dict[Path, int]:
    found, dims = {}, tuple(map(int, record["configurations/dims"]))
    for label, basis in (job.distillation or {}).items():
        if basis.keep:
            kept, size = KeptBasis(job, record["configurations/checksum"], basis), 256 * dims[3] * basis.vectors**2
            found[kept.modes] = _VECTOR_BYTES * basis.vectors * prod(dims)
            found |= {kept.perambulator(*each): size for each in _perambulators(job, label, basis, record)}
    return found


class _KeptDistillation(measure.Distillation):
    """Its flavours are pairs such as "light u", as each matrix has its own idea of u."""

    def __init__(self, quarks: Quarks, basis: Basis, kept: KeptBasis, names: Sequence[str]) -> None:
        job, links = quarks.job, quarks.links(basis.links)
        self._job, self._kept = job, kept
        find = partial(measure.laplacian_eigenpairs, links, basis.vectors, basis.tol, boundary=job.action.boundary)
        modes = kept.fetch(kept.modes, partial(io.load_modes, device=links.device), find, io.save_modes)
        super().__init__(
            modes, {f"{name} {letter}": quarks.operator(name) for name in names for letter in "udscb"}, links
        )

    def solver(self, flavour: str, D: Action) -> Solve:
        quark, kept, modes, basis, solver = flavour.split()[0], self._kept, self.modes, self.basis, self._job.solver
        tol = self._job.flavours[quark].tol or solver.tol

        def load(path: Path) -> Perambulator:
            found = io.load_perambulators(path)[0]
            check_basis(found.basis, basis, "the perambulator")
            return found

        def solve(time: int, is_adjoint: bool) -> Perambulator:
            def make() -> Perambulator:
                action = D.adjoint if is_adjoint else D
                return measure.perambulator(
                    action, modes, time, tol, solver=solver.method, max_iterations=solver.max_iterations
                )

            return kept.fetch(kept.perambulator(quark, time, is_adjoint), load, make, io.save_perambulators)

        return solve


def _variants(matrix: Matrix) -> list[list[measure.Interpolator]]:
    """The operators, and any rotations of them."""
    quarks = matrix.quarks

    def named(hadron: Hadron) -> Hadron:
        return hadron._replace(flavours=tuple(f"{quarks[letter]} {letter}" for letter in hadron.flavours))

    variants = [[operator.transformed(named) for operator in matrix.interpolators]]
    for _ in range(2 * matrix.rotations):
        variants.append([operator.transformed(cycled) for operator in variants[-1]])
    return variants


def _fill(space: measure.Distillation, basis: Basis, name: str, matrix: Matrix, sheet: Sheet) -> None:
    holes, variants = sheet.missing(key := f"distilled/{name}"), _variants(matrix)
    if places := np.flatnonzero(holes.any(axis=(1, 2))).tolist():
        times = [basis.times[place] for place in places]
        values = np.mean([space.correlators(operators, times, strict=False) for operators in variants], axis=0)
        for row, i, j in np.argwhere(holes[places]).tolist():
            sheet.put(key, (places[row], i, j), values[row, i, j])
    if (key := f"vacuum/{name}") in sheet.layout and sheet.missing(key).any():
        for i, values in enumerate(np.mean(list(map(space.expectations, variants)), axis=0)):
            sheet.put(key, (i,), values)


def measure_matrices(quarks: Quarks, sheet: Sheet) -> None:
    job, bases = quarks.job, quarks.job.distillation or {}
    for name, matrix in (job.matrices or {}).items():
        size = sum(bytes_needed({each for entry in matrix.diagrams for each in entry}, bases[matrix.basis].vectors))
        require_memory(quarks.lattice, size, f"[matrices.{name}]")
    for label, basis in bases.items():
        kept, wanted = KeptBasis(job, quarks.loaded.checksum, basis), _perambulators(job, label, basis, sheet.record)
        paths = [kept.modes, *(kept.perambulator(*each) for each in wanted)] * basis.keep
        lacks_files = world().broadcast(not all(path.exists() for path in paths))
        matrices = _matrices(job, label)
        if not lacks_files and not any(sheet.missing(f"distilled/{name}").any() for name in matrices):
            continue
        space = _KeptDistillation(quarks, basis, kept, sorted({quark for quark, _, _ in wanted}))
        for quark, time, is_adjoint in wanted if lacks_files else ():
            space.solver(quark, quarks.operator(quark))(time, is_adjoint)
        for name, matrix in matrices.items():
            _fill(space, basis, name, matrix, sheet)
        del space


def summarise(job: Job, record: Record) -> None:
    for label, basis in (job.distillation or {}).items():
        for name in (name for name in _matrices(job, label) if f"distilled/{name}" in record):
            record[f"matrices/{name}"] = unbiased_mean(record[f"distilled/{name}"])
            record[f"sites/matrices.{name}"] = np.array([(0, 0, 0, time) for time in basis.times])
