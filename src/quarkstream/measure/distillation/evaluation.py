"""The values of diagrams, by dense products on the device. A matrix has a row for each spin and mode."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from math import prod
from typing import Any

import numpy as np

from quarkstream.devices import Device
from quarkstream.measure.distillation.wick import Baryons, Diagram, Line, Path, Vertex
from quarkstream.measure.gammas import gamma_matrix

_TIME = gamma_matrix("gt")


def _halves(path: Path) -> tuple[Path, Path]:
    return path[: len(path) // 2], path[len(path) // 2 :]


def _factors(path: Path) -> Iterator[Path]:
    """The path, and the shorter ones that it is made from."""
    yield path
    for half in _halves(path) if len(path) > 1 else ():
        yield from _factors(half)


def bytes_needed(diagrams: Collection[Diagram], count: int) -> tuple[int, int]:
    """For each sink time that is evaluated at once, and for any number of them."""
    paths = {factor for diagram in diagrams for path in diagram.paths for factor in _factors(path)}
    loops = {loop for diagram in diagrams for loop in diagram.loops if len(loop) > 1}
    has_baryons = any(diagram.baryons for diagram in diagrams)
    return 16 * (4 * count) ** 2 * (len(paths - loops) + 8), 16 * (4 * count) ** 3 * 4 * has_baryons


def _spin(vertex: Vertex) -> np.ndarray:
    """At the source, that of the operator's adjoint."""
    spin = vertex.hadron.spin
    if not vertex.at_source:
        return spin
    if vertex.hadron.is_meson:
        return np.asarray(_TIME @ spin.conj().T @ _TIME)
    return np.asarray(np.einsum("ia,jb,kc,abc->ijk", _TIME, _TIME, _TIME, spin.conj(), optimize=True))


class Evaluation:
    """For one source time and some sink times. Products that diagrams share are made once.

    `line` and `elemental` give host arrays whose first axis runs over the sink times, or has length 1.
    """

    def __init__(
        self, device: Device, times: int, line: Callable[[Line], np.ndarray], elemental: Callable[[Vertex], np.ndarray]
    ) -> None:
        self.device, self._times, self._line, self._host_elemental = device, times, line, elemental
        self._lines: dict[Line, Any] = {}
        self._products: dict[Path, Any] = {}

    def _put(self, array: np.ndarray) -> Any:
        return self.device.asarray(np.ascontiguousarray(array))

    def _elemental(self, vertex: Vertex) -> np.ndarray:
        values = self._host_elemental(vertex)
        if not vertex.at_source:
            return values
        return values.conj().swapaxes(1, 2) if vertex.hadron.is_meson else values.conj()

    def _step(self, line: Line, meson: tuple[Vertex, ...]) -> Any:
        if line not in self._lines:
            values = self.device.asarray(self._line(line))
            self._lines[line] = values.swapaxes(2, 3).reshape(len(values), 4 * values.shape[3], -1)
        matrix, size = self._lines[line], self._lines[line].shape[1]
        for vertex in meson:
            matrix = self._put(self._elemental(vertex))[:, None] @ matrix.reshape(len(matrix), 4, -1, size)
            matrix = (self._put(_spin(vertex)) @ matrix.reshape(len(matrix), 4, -1)).reshape(-1, size, size)
        return matrix

    def _product(self, path: Path) -> Any:
        if path not in self._products:
            first, second = _halves(path)
            self._products[path] = self._product(first) @ self._product(second) if first else self._step(*path[0])
        return self._products[path]

    def _trace(self, loop: Path) -> Any:
        first, second = _halves(loop)
        if not first:
            return self._product(second).trace(axis1=1, axis2=2)
        return (self._product(first) * self._product(second).swapaxes(1, 2)).sum(axis=2).sum(axis=1)

    def _propagated(self, source: Vertex, paths: tuple[Path, ...]) -> Iterator[Any]:
        """For each sink time, the source's baryon at the other end of its paths: [three spins, three modes]."""
        modes, spin = self._put(self._elemental(source)[0]), self._put(_spin(source))
        count, size = len(modes), 4 * len(modes)
        for t in range(self._times):
            a, b, c = (matrices[t % len(matrices)] for matrices in map(self._product, paths))
            # The first path meets the modes before the spins widen them, which saves most of its work.
            tensor = (a.reshape(-1, count) @ modes.reshape(count, -1)).reshape(size, 4, -1)
            tensor = (spin.reshape(4, 16).T @ tensor).reshape(size, 4, 4, count, count).swapaxes(2, 3)
            tensor = (b @ tensor.reshape(size, size, size)).reshape(-1, size) @ c.T
            yield tensor.reshape(4, count, 4, count, 4, count).transpose(0, 2, 4, 1, 3, 5).reshape(64, -1)

    def _baryons(self, wanted: Collection[Baryons]) -> dict[Baryons, np.ndarray]:
        by_source: defaultdict[tuple[Vertex, tuple[Path, ...]], list[Baryons]] = defaultdict(list)
        for each in wanted:
            by_source[each.source, each.paths].append(each)
        values = {each: np.zeros(self._times, complex) for each in wanted}
        for (source, paths), sharing in by_source.items():
            spins = self._put(np.array([_spin(each.sink).transpose(each.legs).ravel() for each in sharing]))
            for t, tensor in enumerate(self._propagated(source, paths)):
                sinks = {sink: self._put(self._elemental(sink)[t]) for sink in {each.sink for each in sharing}}
                for each, modes in zip(sharing, spins @ tensor):
                    values[each][t] = complex((modes * sinks[each.sink].transpose(each.legs).ravel()).sum())
        return values

    def values(self, diagrams: Collection[Diagram]) -> dict[Diagram, np.ndarray]:
        """By sink time."""
        loops = {loop: self._trace(loop) for loop in {loop for diagram in diagrams for loop in diagram.loops}}
        traces = {loop: self.device.to_host(values) for loop, values in loops.items()}
        baryons: dict[Baryons | None, np.ndarray] = {None: np.ones(self._times)}
        baryons.update(self._baryons(dict.fromkeys(each.baryons for each in diagrams if each.baryons)).items())
        return {each: prod((traces[loop] for loop in each.loops), start=baryons[each.baryons]) for each in diagrams}
