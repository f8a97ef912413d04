"""The quarks that share their smeared links, and all that their action prepares from them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from quarkstream.dirac.action import Action
from quarkstream.dirac.variation import Variation
from quarkstream.errors import InputError
from quarkstream.gauge.forces import adding_force
from quarkstream.gauge.links import join
from quarkstream.gauge.stout import stout_links
from quarkstream.hmc.phase_space import PhaseSpace
from quarkstream.hmc.terms import Sector, Term
from quarkstream.lattice import GaugeField, gradient

Timing = Callable[[str], AbstractContextManager[None]]
MakeOperator = Callable[[GaugeField], Action]
_PYTHON_BOUND = 2**19  # sites, up to which launching the renewal of an operator is slow beside running it


class Sea(Sector):
    """Operators are built on `V`, which changes in place."""

    def __init__(self, space: PhaseSpace, make: MakeOperator, stout: tuple[float, int], timing: Timing) -> None:
        self.space, self.stout, self.timing, self._make = space, stout, timing, make
        self.V, self._version = GaugeField.empty(space.lattice), space.version
        with space.device.record(run=True) as self._smear:
            join(self.V, stout_links(space.links, space.boundary, *stout))
        self._first = self._made(make)
        self.variation = Variation(self._first)
        with space.device.record() as self._backward:
            if stout[1]:
                self.variation.backward({self.V: (d_links := self.V.like())})()
                into = adding_force(space.links, space.momenta, space.step, -1.0)
                gradient(self._smear, {self.V: d_links}, into, has_run=True)()
            else:
                self.variation.backward(adding_force(self.V, space.momenta, space.step, -1.0))()

    def _made(self, make: MakeOperator) -> Action:
        D = make(self.V)
        if not isinstance(D, Action) or D.U is not self.V:
            raise InputError("a sea quark's operator must be a function that makes an action on the links it is given")
        return D

    def serves(self, make: MakeOperator, stout: tuple[float, int]) -> bool:
        return stout == self.stout and self._first.prepares_like(self._made(make))

    def operator(self, make: MakeOperator) -> Action:
        self.follow()
        return self._made(make).sharing(self._first)

    def forget(self) -> None:
        """Drop what solvers have learnt. Operators must then be asked for anew."""
        self.follow()
        self._first = self._made(self._make)
        self._first.shared.replays = self.space.lattice.local_volume <= _PYTHON_BOUND

    def follow(self) -> None:
        if self._version != self.space.version:
            with self.timing("quark links"):
                self._smear()
                self._version = self.space.version
                self._first.update()

    def kick(self, terms: Sequence[Term], slack: float = 1.0) -> None:
        self.follow()
        self.variation.clear()
        for term in terms:
            term.add_gradient(slack)
        self._backward()
