"""Field algebra on a propagator."""

from collections.abc import Callable, Iterator

import quarkstream as qs
from quarkstream.bench.case import Bench, case
from quarkstream.bench.result import Result
from quarkstream.lattice import Field


@case
def algebra(bench: Bench) -> Iterator[Result]:
    U, gamma = bench.U, qs.gamma_matrix("gx")
    link, phase = U[0], qs.momentum_phase(bench.lattice, (0, 0, 1))
    operations: dict[str, Callable[[Field], object]] = {
        "gamma @ S": lambda S: gamma @ S,
        "S @ gamma": lambda S: S @ gamma,
        "link @ S": lambda S: link @ S,
        "S @ S": lambda S: S @ S,
        "phase * S": lambda S: phase * S,
        "site_inner": lambda S: qs.site_inner(S, S),
        "shift": lambda S: qs.shift(S, "z"),
        "covariant_shift": lambda S: qs.covariant_shift(S, U, "z"),
    }
    entrywise, traces = (qs.conjugate, qs.real, qs.imag), (qs.trace, qs.spin_trace, qs.colour_trace)
    operations |= {one.__name__: one for one in (qs.adjoint, qs.transpose, *entrywise, *traces, qs.slice_sums)}
    for name, operation in operations.items():
        yield bench.time(name, operation, bench.quark)
