"""Sources for the fixed-sink method.

A two-point function is linear in each quark line: C = sum_x G(x) S(x), entry by entry. The source is g5 conj(G) on
the sink's time slice, so that its solution, daggered and times g5, is C with that line left open.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from quarkstream.arguments import whole_number
from quarkstream.devices import Kernel
from quarkstream.errors import InputError
from quarkstream.kernel.algebra import GAMMA5, dagger
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Boundary, Field
from quarkstream.measure.baryons import diquark_field, projector_matrix
from quarkstream.measure.checks import check_momenta, check_propagators, check_site
from quarkstream.measure.gammas import Gamma, gamma_matrix
from quarkstream.measure.projection import AT_REST, ORIGIN, plane_wave
from quarkstream.measure.slices import TimeSlices, occupied_times
from quarkstream.measure.sources import Profile
from quarkstream.measure.spin import map_spins

_ONE = np.eye(4)


@Kernel
def _weigh(x: Site, field: Any, profile: Any, conjugate: bool) -> None:
    field[x] = (np.conj(field[x]) if conjugate else field[x]) * Profile.at(x, profile)


class _Sink:
    """The time slice of the sink, and the conjugate of its momentum phase."""

    def __init__(self, line: Field, time: int, momentum: Sequence[float], origin: Sequence[int]) -> None:
        lattice = line.lattice
        time, origin = whole_number("time", time, most=lattice.dims[3] - 1), check_site("origin", origin, lattice)
        wave = plane_wave(lattice, -check_momenta("momentum", momentum, many=False), origin)
        self.slices = TimeSlices(lattice, [time])
        if self.slices.lattice is lattice:
            self._profile = Profile(Boundary(lattice), time, wave)
        else:  # each of its slices is the sink's, if this rank holds that
            self._profile = Profile(
                Boundary(self.slices.lattice), None, wave * (0 <= time - lattice.origin[3] < lattice.local_dims[3])
            )
        self.is_across_boundary = False
        if time < origin[3] or time in (0, lattice.dims[3] - 1):  # elsewhere the boundary is not worth a pass
            boundary = Boundary.of_quarks(lattice, occupied_times(line), [line])
            boundary.check_quark_time("the sink", time)
            self.is_across_boundary = time < origin[3] and not boundary.is_open

    def source(self, part: Field, conjugate: bool) -> Field:
        """It changes `part`."""
        _weigh(part, self._profile.arguments, conjugate)
        return self.slices.embed(part)


def meson_sequential_source(
    spectator: Field,
    time: int,
    gamma: Gamma = "g5",
    source_gamma: Gamma | None = None,
    *,
    momentum: Sequence[float] = AT_REST,
    origin: Sequence[int] = ORIGIN,
) -> Field:
    """The source for a current on the line S of `meson(spectator, S, gamma, source_gamma)`, with its sink at `time`."""
    check_propagators(spectator, columns=(12, 4))
    left = GAMMA5 @ dagger(gamma_matrix(gamma)) @ GAMMA5
    right = GAMMA5 @ dagger(gamma_matrix(gamma if source_gamma is None else source_gamma))
    sink = _Sink(spectator, time, momentum, origin)
    return sink.source(map_spins(sink.slices.take(spectator), lambda S: left @ S @ right), conjugate=False)


def nucleon_sequential_source(
    up: Field,
    down: Field,
    time: int,
    flavour: str,
    projector: Gamma = "positive",
    *,
    diquark: Gamma = "Cg5",
    momentum: Sequence[float] = AT_REST,
    origin: Sequence[int] = ORIGIN,
    time_boundary: complex = -1,
) -> Field:
    """The source for a current on the "up" or "down" quarks of `nucleon(up, down, ...)`, with its sink at `time`."""
    check_propagators(up, down)
    if flavour not in ("up", "down"):
        raise InputError(f"flavour must be 'up' or 'down', not {flavour!r}")
    sink = _Sink(up, time, momentum, origin)
    T, K = projector_matrix(projector) * time_boundary ** (3 * sink.is_across_boundary), gamma_matrix(diquark)
    u = sink.slices.take(up)
    # With d = Kᵀ S_down K, and colours joined by two epsilon tensors, N = d[s, c] (u[s, c] tr Tu + (uT)[s, b] u[b, c]).
    if flavour == "down":
        by_d = diquark_field(map_spins(u, lambda S: np.trace(T @ S) * _ONE + (S @ T).T), u)
        derivative = map_spins(by_d, lambda S: K @ S @ K.T)
    else:
        d = map_spins(sink.slices.take(down), lambda S: K.T @ S @ K)
        derivative = map_spins(diquark_field(d, u), lambda S: np.trace(S) * T.T + T.T @ S.T)
        derivative += diquark_field(
            map_spins(d, np.transpose), map_spins(u, lambda S: np.trace(T @ S) * _ONE + (T @ S).T)
        )
    return sink.source(map_spins(derivative, lambda S: GAMMA5 @ S), conjugate=True)
