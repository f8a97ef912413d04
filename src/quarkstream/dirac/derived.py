"""Keeps what an action derives from its links in step with them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Buffer, Kernel, Scalars
from quarkstream.devices.memo import Memo
from quarkstream.devices.rehearsal import in_earnest
from quarkstream.kernel.algebra import real_parts
from quarkstream.kernel.ir import F64, U32, Type
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Boundary, Field, GaugeField, blas

_WEIGHTS = np.random.default_rng(0).uniform(-1, 1, 72)


@Kernel
def _project(x: Site, U: Any, index: Any, total: Any) -> None:
    scrambled = (index[x].to(U32) * 0x9E3779B1).to(F64) * 2.0**-32
    total.accumulate(np.dot(real_parts(U[x]), _WEIGHTS) * (scrambled + 1))


class Watched:
    """A gauge field as it was when last looked at."""

    def __init__(self, U: GaugeField) -> None:
        self.U, self.fingerprint, self._writes = U, b"", -1
        self.boundary = Boundary(U.lattice)

    def look(self, thorough: bool) -> None:
        """Kernels that write the links are counted. A `thorough` look also sees writes to their raw array."""
        U = self.U
        if thorough or U.writes != self._writes:
            with in_earnest(U.device):
                _project(U, U.lattice.global_index, total := Scalars(U.device), precision=F64)
                fingerprint = total.get().tobytes()
                if fingerprint != self.fingerprint:
                    self.boundary = U.boundary
            self.fingerprint, self._writes = fingerprint, U.writes


class Recipe(NamedTuple):
    """The key of a derived item: function(action, *arguments) makes it. It keeps no action alive."""

    function: Callable[..., Any]
    arguments: tuple[Hashable, ...]


class Derived(Memo):
    """A memo whose items under a `Recipe` can be made again in the memory that they have."""

    fingerprint = b""  # of the links that the items come from
    generation = 0  # it changes when items have had to move
    # Whether to record renewals. That takes as much memory again, and recipes that only launch kernels.
    replays = False

    def renew(self, action: Any) -> bool:
        """False if an item has changed its form, so that recorded launches cannot go on using it."""
        recipes = [key for key in self.items if isinstance(key, Recipe)]
        return all(self._renewed(action, key) for key in recipes)

    def _renewed(self, action: Any, key: Recipe) -> bool:
        item = self.items[key]
        if not (action.shared.replays and _has_buffer(item)):
            return _overwrite(item, key.function(action, *key.arguments))
        if program := self.items.get(("renewal", key)):
            program()
            return True
        with self.device.record(run=True) as self.items["renewal", key]:
            return _overwrite(item, key.function(action, *key.arguments))

    def forget(self) -> None:
        self.items = {key: item for key, item in self.items.items() if key == "reports"}


def _has_buffer(item: Any) -> bool:
    return any(map(_has_buffer, item)) if isinstance(item, tuple | list) else isinstance(item, Buffer)


def _overwrite(old: Any, new: Any) -> bool:
    if isinstance(old, Buffer):
        if not isinstance(new, Buffer) or (old.storage, old.sites) != (new.storage, new.sites):
            return False
        if old is not new:
            blas.copy(old, new)
        return True
    if isinstance(old, tuple | list):
        return type(new) is type(old) and len(new) == len(old) and all(map(_overwrite, old, new))
    return bool(np.array_equal(old, new))


def in_precision(item: Any, precision: Type) -> Any:
    """A kernel's argument, with copies of those fields that are in another precision."""
    if isinstance(item, Field) and item.precision.is_float:
        return item if item.precision is precision else item.copy(precision)
    if isinstance(item, tuple):
        parts = [in_precision(part, precision) for part in item]
        return type(item)(*parts) if hasattr(item, "_fields") else tuple(parts)
    return item
