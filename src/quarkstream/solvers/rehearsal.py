"""Which of a solver's launches a device may go through beforehand, to compile them side by side."""

from collections.abc import Callable, Hashable

import numpy as np

from quarkstream.devices import rehearsal
from quarkstream.lattice import Lattice
from quarkstream.solvers.krylov.method import Method
from quarkstream.solvers.system import System


def rehearse(lattice: Lattice, key: Hashable, work: Callable[[], object]) -> None:
    """Once for each lattice and `key`. Ranks would not agree on whether it pays."""
    done = lattice.derived.setdefault("rehearsed", set())
    if key not in done and not lattice.split.cut and rehearsal.pays(lattice.device):
        done.add(key)
        rehearsal.rehearse(lattice.device, work)


def launch_everything(system: System, method: Method) -> None:
    """Each kernel that refining by this method can need."""
    system.residual(method.rhs, np.ones((system.lattice.dims[3], system.columns)))
    method.start(False)
    for _ in range(method.size):
        method.advance()
        method.finish()
    system.correct(method.correction, np.zeros(system.columns))
    system.slice_norms(method.rhs)
