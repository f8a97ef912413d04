"""Linear maps that are made from a gauge field, and never mix old data with new."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from copy import copy
from typing import Any, ClassVar, Self

from quarkstream.devices.memo import Item
from quarkstream.devices.rehearsal import in_earnest
from quarkstream.dirac.derived import Derived, Recipe, Watched
from quarkstream.errors import InputError
from quarkstream.lattice import Boundary, GaugeField
from quarkstream.solvers.maps import LinearMap


class MapOfLinks(LinearMap):
    """Parameters are fixed once they are set. Links may be changed in place: what is `derived` from them follows."""

    replaceable: ClassVar[tuple[str, ...]] = ("mass",)  # the attributes that nothing prepared depends on
    memo: Derived

    def __init__(self, U: GaugeField) -> None:
        if not isinstance(U, GaugeField):
            raise InputError(f"{type(self).__name__} needs a GaugeField, not {type(U).__name__}")
        self.U, self._watched = U, Watched(U)
        self.shared = Derived(U.device)  # with the operators that `replace` makes
        super().__init__(U.lattice, Derived(U.device, self.shared.lock))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) and not name.startswith("_"):
            raise AttributeError(f"an operator's {name} cannot change: make a new operator, or use with_mass")
        super().__setattr__(name, value)

    def replace(self, **parameters: Any) -> Self:
        """The operator with other values of what is `replaceable`. It shares what has been prepared."""
        allowed = [name for name in self.replaceable if name in vars(self)]
        if fixed := [name for name in parameters if name not in allowed]:
            raise InputError(
                f"{fixed[0]} is not among what is replaceable in this {type(self).__name__} ({', '.join(allowed)}): "
                "make a new operator"
            )
        other = copy(self)
        vars(other).update(parameters, memo=Derived(self.U.device, self.shared.lock))
        return other

    @property
    def definition(self) -> Hashable | None:
        """All that `prepare_links` and `prepare_site` depend on besides the links, if an action cares to say."""
        return None

    def prepares_like(self, other: MapOfLinks) -> bool:
        is_alike = type(other) is type(self) and other.U is self.U
        return is_alike and self.definition is not None and other.definition == self.definition

    def sharing(self, other: MapOfLinks) -> Self:
        """This operator, with what `other` has prepared. That must be the same, as `prepares_like` can confirm."""
        twin = copy(self)
        vars(twin).update(shared=other.shared, _watched=other._watched, memo=Derived(self.U.device, other.shared.lock))
        return twin

    def update(self, thorough: bool = True) -> None:
        shared, own, watched = self.shared, self.memo, self._watched
        with shared.lock:
            was = watched.boundary
            watched.look(thorough)
            if own.generation == shared.generation and own.fingerprint == watched.fingerprint:
                return
            # Marked first, as what is made again asks for other items, and so comes back here.
            stale = [memo for memo in (shared, own) if memo.fingerprint != watched.fingerprint]
            moved, own.generation = own.generation != shared.generation, shared.generation
            shared.fingerprint = own.fingerprint = watched.fingerprint
            if moved:
                own.forget()
            renewed = False
            try:
                with in_earnest(self.U.device):
                    renewed = was == watched.boundary and all(memo.renew(self) for memo in stale)
            finally:
                if not renewed:
                    shared.generation = own.generation = shared.generation + 1
                    shared.forget()
                    own.forget()

    def derived(self, memo: Derived, function: Callable[..., Item], *arguments: Hashable) -> Item:
        """function(self, *arguments), kept in `memo` and renewed when the links change."""
        key = Recipe(function, arguments)
        self.update(thorough=key not in memo.items)  # new items must come from the same links as the old
        return memo.get(key, lambda: function(self, *arguments))

    @property
    def time_boundary(self) -> Boundary:
        self.update(thorough=False)
        return self._watched.boundary

    @property
    def fingerprint(self) -> bytes:
        self.update(thorough=False)
        return self._watched.fingerprint
