"""What an integrator sees of an action: terms, in sectors that share the way from a term's gradient to the momenta."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from quarkstream.gauge.action import GaugeAction
from quarkstream.gauge.forces import adding_force
from quarkstream.hmc.phase_space import Draws, PhaseSpace
from quarkstream.lattice import gradient

GAUGE = "gauge"


class Term(ABC):
    """A part of the action. Those that solve count their `iterations`, and keep the worst `residual` of a force."""

    name: str
    sector: "Sector"
    solves = False
    tol = 1e-6  # of the solves for its force
    adjoint_tol: float | None = None  # of those with the adjoint, if it differs
    iterations = 0
    residual = adjoint_residual = 0.0

    @property
    def by_multigrid(self) -> bool:
        return False

    def draw(self, draws: Draws) -> float:
        """Draw its pseudofermion, if it has one, and return the action."""
        return self.action()

    @abstractmethod
    def action(self) -> float: ...

    def add_gradient(self, slack: float) -> None:  # noqa: B027
        """Within its sector's kick."""

    def forget(self) -> None:  # noqa: B027
        """Drop earlier solutions."""


class Sector(ABC):
    recordable = False  # whether `kick` only launches kernels

    @abstractmethod
    def kick(self, terms: Sequence[Term], slack: float = 1.0) -> None:
        """Take `space.step` times the force of `terms` from the momenta. Solves may stop at `slack` times their tol."""


class GaugeTerm(Term, Sector):
    name, recordable = GAUGE, True

    def __init__(self, space: PhaseSpace, action: GaugeAction) -> None:
        self.sector, self._scale = self, action.scale
        with space.device.record() as self._sum:
            self._totals = action.sums(space.links, space.boundary)
        into = adding_force(space.links, space.momenta, space.step, -action.scale)
        self._kick = gradient(self._sum, self._totals, into)

    def action(self) -> float:
        self._sum()
        return self._scale * float(sum(total.get()[0] for total in self._totals))

    def kick(self, terms: Sequence[Term], slack: float = 1.0) -> None:
        if terms:
            self._kick()
