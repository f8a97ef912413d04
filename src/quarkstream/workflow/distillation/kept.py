"""Modes and perambulators that a job keeps on disk, for itself when it grows and for other jobs."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

from quarkstream.errors import InputError
from quarkstream.lattice.ranks import world
from quarkstream.workflow.distillation.tables import Basis
from quarkstream.workflow.job import Job, without_unset

Item = TypeVar("Item")


class KeptBasis:
    """The files of one basis on one configuration. Each name ends in a digest of all that its content depends on."""

    def __init__(self, job: Job, checksum: str, basis: Basis) -> None:
        self._job, self._keeps, self._folder = job, basis.keep, Path(job.propagators or "", checksum.replace(" ", ""))
        self._recipe = {
            "configuration": checksum,
            "gauge_fixing": job.gauge_fixing,
            "boundary": job.action.boundary,
            "basis": {"vectors": basis.vectors, "links": asdict(basis.links), "tol": basis.tol},
        }

    def _path(self, stem: str, **more: Any) -> Path:
        recipe = json.dumps(without_unset(self._recipe | more), sort_keys=True)
        return self._folder / f"{stem}.{sha256(recipe.encode()).hexdigest()[:16]}.h5"

    @property
    def modes(self) -> Path:
        return self._path("modes")

    def perambulator(self, quark: str, time: int, is_adjoint: bool) -> Path:
        stem = f"{quark}.perambulator{'-adjoint' * is_adjoint}.t{time}"
        return self._path(stem, quark=self._job.parameters["quarks"][quark])

    def fetch(
        self, path: Path, load: Callable[[Path], Item], make: Callable[[], Item], save: Callable[[Path, Item], None]
    ) -> Item:
        """A file that is damaged, or that does not fit, is made again."""
        if world().broadcast(path.exists()):
            with suppress(InputError):
                return load(path)
        item = make()
        if self._keeps:
            if world().is_root:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
            world().barrier()
            save(path, item)
        return item
