"""The spatial parts of meson and baryon operators, between Laplacian modes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from quarkstream import progress
from quarkstream.devices.dense import long_overlaps, overlaps
from quarkstream.dirac.distilled import ElementalLabel, Elementals, basis_of, check_modes
from quarkstream.dirac.laplace_modes import LaplaceModes
from quarkstream.errors import InputError
from quarkstream.lattice import GaugeField, Lattice
from quarkstream.measure.checks import check_momenta
from quarkstream.measure.distillation.perambulators import check_links
from quarkstream.measure.distillation.slice_groups import (
    GROUP_BYTES,
    SliceGroup,
    copies_for,
    group_length,
    slice_groups,
)
from quarkstream.measure.projection import AT_REST, Momenta, axis_phases, plane_wave
from quarkstream.solvers.memory import require_memory

MOST_DERIVATIVES = 3


def check_path(path: Any) -> str:
    if not isinstance(path, str) or not re.fullmatch(f"[xyz]{{0,{MOST_DERIVATIVES}}}", path):
        raise InputError(f'a derivative is "" or up to {MOST_DERIVATIVES} of the letters x, y and z, not {path!r:.60}')
    return path


def check_legs(paths: Any) -> tuple[str, ...]:
    if not isinstance(paths, list | tuple) or len(paths) != 3:
        raise InputError(f'a baryon has a derivative for each quark, such as ("", "", "x"), not {paths!r:.60}')
    return tuple(map(check_path, paths))


def _label(derivatives: Any, check: Callable[[Any], Any], momenta: Momenta) -> ElementalLabel:
    if not isinstance(derivatives, list | tuple) or not derivatives:
        raise InputError(f"derivatives must be a list, not {derivatives!r:.60}")
    waves = check_momenta("momenta", momenta).reshape(-1, 3).tolist()
    return ElementalLabel(tuple(map(check, derivatives)), tuple(map(tuple, waves)))


def _by_groups(
    modes: LaplaceModes,
    links: GaugeField | None,
    label: ElementalLabel,
    quarks: int,
    paths: set[str],
    length: int,
    contract: Callable[[SliceGroup], Any],
) -> Elementals:
    """`contract` gives [t, derivative and momentum, modes] from the modes' derivatives along `paths`."""
    V, lattice = modes.vectors, modes.vectors.lattice
    if links is not None:
        check_links(modes, links, "the links of the derivatives")
    elif any(paths):
        raise InputError("a derivative needs a gauge field: pass links=U")
    kinds, slices, each = len(label.derivatives) * len(label.momenta), lattice.local_dims[3], V.columns**quarks
    needed = 16 * kinds * each * (slices + 4 * length) + copies_for(paths) * V.nbytes * length / slices
    require_memory(lattice, needed, f"a set of {kinds} elementals of {V.columns} vectors")
    mine = V.device.empty(kinds * slices * each, complex).reshape(kinds, slices, each)
    for group in slice_groups(modes, links, length):
        mine[:, group.slices.start : group.slices.stop] = contract(group).reshape(length, kinds, each).swapaxes(0, 1)
        progress.report("elementals", group.slices.stop / slices)
    values = V.device.to_host(mine)
    if lattice.ranks.size > 1:
        whole = np.zeros((kinds, lattice.dims[3], each), complex)
        whole[:, lattice.box[0]] = values
        values = np.array([lattice.ranks.sum(kind) for kind in whole])
    shape = (len(label.derivatives), len(label.momenta), -1, *[V.columns] * quarks)
    return Elementals.of(values.reshape(shape), label, basis_of(modes))


def _two_sided(path: str) -> Iterator[tuple[str, str, int]]:
    """The terms of a product of derivatives that each act to the left minus to the right: left, right and sign."""
    for sides in product((False, True), repeat=len(path)):
        left, right = ("".join(mu for mu, side in zip(path, sides) if side == wanted) for wanted in (False, True))
        yield left[::-1], right, (-1) ** len(right)


class _MesonProducts:
    """The fewest matrix products that give some elementals.

    Each is taken over x-y planes, so that all momenta along z share it. Its adjoint serves the opposite momentum.
    """

    def __init__(self, lattice: Lattice, label: ElementalLabel, length: int) -> None:
        self.device, self._planes = lattice.device, length * lattice.local_dims[2]
        uses: defaultdict[tuple[str, str, float, float], defaultdict[float, list[tuple[int, int, int]]]]
        uses = defaultdict(lambda: defaultdict(list))
        for kind, (path, (px, py, pz)) in enumerate(product(label.derivatives, label.momenta)):
            for left, right, sign in _two_sided(path):
                direct, adjoint = (left, right, px, py), (right, left, -px, -py)
                is_adjoint = adjoint < direct
                uses[min(direct, adjoint)][-pz if is_adjoint else pz].append((int(is_adjoint), kind, sign))
        self._blocks = [(key, self.device.asarray(axis_phases(lattice, 2, list(uses[key])))) for key in sorted(uses)]
        sums = [terms for key in sorted(uses) for terms in uses[key].values()]
        weights = np.zeros((2, len(label.derivatives) * len(label.momenta), len(sums)), complex)
        for position, terms in enumerate(sums):
            for side, kind, sign in terms:
                weights[side, kind, position] += sign
        self._weights = self.device.asarray(weights)
        self._waves = {
            (px, py): self.device.asarray(np.tile(plane_wave(lattice, np.array([px, py, 0])), (length, 1, 1)))
            for _, _, px, py in uses
            if px or py
        }

    def __call__(self, group: SliceGroup) -> Any:
        plain, length, count, sums = cache(group.matrices), len(group.slices), group.modes.vectors.columns, []
        for (left, right, px, py), along_z in self._blocks:
            kets = group.matrices(right, self._waves[px, py]) if px or py else plain(right)
            planes = overlaps(self.device, *(each.reshape(self._planes, -1, count) for each in (plain(left), kets)))
            sums.append(along_z @ planes.reshape(length, -1, count**2))
        direct, adjoint = (self._weights[:, None] @ self.device.xp.concatenate(sums, 1)).reshape(2, -1, count, count)
        return direct + adjoint.conj().swapaxes(1, 2)


def meson_elementals(
    modes: LaplaceModes, momenta: Momenta = AT_REST, derivatives: Sequence[str] = ("",), links: GaugeField | None = None
) -> Elementals:
    """The sum over space of exp(i p·x) V_m† V_n, with axes [derivative, momentum, t, m, n].

    A derivative such as "x" gives (N V_m)† V_n - V_m† (N V_n), where N is the forward minus the backward shift with
    `links`. In "xy", x acts first.
    """
    V, label = check_modes(modes, "an elemental").vectors, _label(derivatives, check_path, momenta)
    paths = {side for path in label.derivatives for term in _two_sided(path) for side in term[:2]}
    length = group_length(V, paths)
    return _by_groups(modes, links, label, 2, paths, length, _MesonProducts(V.lattice, label, length))


def _crossing(xp: Any, vectors: Any) -> Any:
    """From [site, colour, n], the matrices [site, (colour, n), colour] that take the cross product with each."""
    matrices = xp.zeros((len(vectors), 3, vectors.shape[2], 3), complex)
    for a, b, c in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        matrices[:, c, :, b], matrices[:, b, :, c] = vectors[:, a], -vectors[:, a]
    return matrices.reshape(len(vectors), -1, 3)


def _baryon_sums(group: SliceGroup, legs: Sequence[tuple[str, ...]], waves: Any) -> Any:
    """Each pair of the first two quarks' modes is made once, for all momenta and derivatives of the third."""
    device, count, (volume, momenta) = group.modes.vectors.device, group.modes.vectors.columns, waves.shape
    xp, vectors = device.xp, cache(lambda path: group.matrices(path).reshape(-1, volume, 3, count))
    sums = xp.zeros((len(group.slices), len(legs), count**2, momenta, count), complex)
    together = max(GROUP_BYTES // (48 * count * max(count, momenta)), 1)
    for t, first, pair in product(range(len(sums)), range(0, volume, together), sorted({leg[:2] for leg in legs})):
        sites = slice(first, first + together)
        pairs = (_crossing(xp, vectors(pair[0])[t, sites]) @ vectors(pair[1])[t, sites]).reshape(1, -1, count**2)
        for kind in (kind for kind, leg in enumerate(legs) if leg[:2] == pair):
            third = vectors(legs[kind][2])[t, sites, :, None] * waves[sites, None, :, None]
            products = long_overlaps(device, third.conj().reshape(1, -1, momenta * count), pairs)
            sums[t, kind] += products[0].T.reshape(-1, momenta, count)
    return sums.swapaxes(2, 3)


def baryon_elementals(
    modes: LaplaceModes,
    momenta: Momenta = AT_REST,
    derivatives: Sequence[Sequence[str]] = (("", "", ""),),
    links: GaugeField | None = None,
) -> Elementals:
    """The sum over space of exp(i p·x) eps_abc V_l^a V_m^b V_n^c, with axes [derivative, momentum, t, l, m, n].

    Each of `derivatives` has one for each quark, as in ("", "", "x"), which applies N along x to the third.
    """
    V, label = check_modes(modes, "an elemental").vectors, _label(derivatives, check_legs, momenta)
    waves = np.stack([plane_wave(V.lattice, np.array(momentum)).ravel() for momentum in label.momenta], axis=1)
    waves, paths = V.device.asarray(waves), {path for legs in label.derivatives for path in legs}
    return _by_groups(
        modes,
        links,
        label,
        3,
        paths,
        group_length(V, paths),
        partial(_baryon_sums, legs=label.derivatives, waves=waves),
    )
