"""A job: what to measure, on which configurations. docs/jobs.md describes every key."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal

from quarkstream.arguments import LEAST_TOL, Between, SolverName
from quarkstream.dirac.wilson import bare_mass
from quarkstream.errors import InputError
from quarkstream.gauge.directions import parse_directions
from quarkstream.gauge.flow import flow_times
from quarkstream.lattice.geometry import check_dims
from quarkstream.measure import gamma_matrix
from quarkstream.workflow.hadrons import NUCLEONS, gamma_pairs
from quarkstream.workflow.schema import unknown

VERSION = 1
Steps = Annotated[int, Between(0, 100_000)]
Size = Annotated[float, Between(0, 1000)]
Positive = Annotated[float, Between(1e-6, 1000)]
Coordinate = Annotated[int, Between(0, 2**20)]
Wave = Annotated[int, Between(-1000, 1000)]
Boost = Annotated[float, Between(-1000, 1000)]


def _distinct(name: str, items: tuple[Any, ...]) -> None:
    if not items or len(set(items)) < len(items):
        raise InputError(f"{name} must list at least one, and none twice")


def _defined(what: str, name: str, table: str, known: Collection[str]) -> None:
    if name not in known:
        unknown(f"{what} {name!r} in [{table}]", name, known)


@dataclass(frozen=True)
class LinkSmearing:
    method: Literal["stout", "ape", "hyp"]
    steps: Steps = 1
    directions: str = "xyzt"
    rho: Annotated[float, Between(0, 100)] | None = None
    factor: Size | None = None
    alpha: tuple[Annotated[float, Between(0, 1)], ...] | None = None

    def __post_init__(self) -> None:
        axes = parse_directions(self.directions, 3 if self.method == "hyp" else 2)
        needed = {"stout": "rho", "ape": "factor", "hyp": "alpha"}[self.method]
        if [name for name in ("rho", "factor", "alpha") if getattr(self, name) is not None] != [needed]:
            raise InputError(f"{self.method} smearing needs {needed}, and takes no other strength")
        if self.alpha is not None and not len(axes) - 1 <= len(self.alpha) <= 3:
            raise InputError(f"alpha must hold {len(axes) - 1} weights")


@dataclass(frozen=True)
class SpatialLinkSmearing(LinkSmearing):
    directions: str = "xyz"


@dataclass(frozen=True)
class Action:
    csw: tuple[float, ...] = (0.0,)
    boundary: tuple[float, float, float, float] = (1.0, 1.0, 1.0, -1.0)
    xi0: Positive = 1.0
    nu: Positive = 1.0

    def __post_init__(self) -> None:
        if len(self.csw) not in (1, 2):
            raise InputError("csw is one number, or [spatial, temporal]")
        if not set(self.boundary) <= {1, -1}:
            raise InputError("each entry of boundary is 1 or -1")


@dataclass(frozen=True)
class Quark:
    kappa: Positive | None = None
    mass: Annotated[float, Between(-3.999, 1e6)] | None = None
    twisted_mass: float = 0.0

    def __post_init__(self) -> None:
        bare_mass(self.kappa, self.mass)


@dataclass(frozen=True)
class Solver:
    tol: Annotated[float, Between(LEAST_TOL, 0.1)] = 1e-10
    method: SolverName = "auto"
    max_iterations: Annotated[int, Between(1, 10**9)] = 100_000


@dataclass(frozen=True)
class Smearing:
    width: Size
    steps: Steps
    links: SpatialLinkSmearing | None = None
    momentum: tuple[Boost, Boost, Boost] | None = None


@dataclass(frozen=True)
class Source:
    kind: Literal["point", "wall", "noise"] = "point"
    positions: tuple[tuple[Coordinate, Coordinate, Coordinate, Coordinate], ...] = ((0, 0, 0, 0),)
    smearing: str = "point"
    sinks: tuple[str, ...] = ("point",)
    seed: Annotated[int, Between(0, 2**32 - 1)] = 0

    def __post_init__(self) -> None:
        _distinct("positions", self.positions)
        _distinct("sinks", self.sinks)


@dataclass(frozen=True)
class Measure:
    hadrons: tuple[str, ...] = ("pion",)
    momenta: tuple[tuple[Wave, Wave, Wave], ...] = ((0, 0, 0),)

    def __post_init__(self) -> None:
        _distinct("hadrons", tuple("".join(hadron.split()) for hadron in self.hadrons))
        _distinct("momenta", self.momenta)
        for hadron in self.hadrons:
            if hadron not in NUCLEONS:
                gamma_pairs(hadron)


@dataclass(frozen=True)
class ThreePoint:
    hadron: str
    quark: str
    separations: tuple[Coordinate, ...]
    currents: tuple[str, ...]
    source: str = "point"
    sink: str = "point"
    sink_momentum: tuple[Wave, Wave, Wave] = (0, 0, 0)
    momenta: tuple[tuple[Wave, Wave, Wave], ...] = ((0, 0, 0),)
    projector: Literal["positive", "negative", "polarised"] | None = None

    def __post_init__(self) -> None:
        for name in ("separations", "currents", "momenta"):
            _distinct(name, getattr(self, name))
        for current in self.currents:
            gamma_matrix(current)
        if self.hadron in NUCLEONS:
            return
        if len(pairs := gamma_pairs(self.hadron)) > 1:
            raise InputError(f"{self.hadron} is a mean over polarisations: name one, such as {pairs[0][0]!r}")
        if self.projector:
            raise InputError("only a nucleon has a projector")


@dataclass(frozen=True)
class Flow:
    step: Positive
    until: Positive
    action: Literal["wilson", "symanzik"] = "wilson"
    measure_every: Annotated[int, Between(1, 10**9)] = 1

    def __post_init__(self) -> None:
        flow_times(self.step, self.until, self.action)


@dataclass(frozen=True)
class Job:
    """A key that is added to the format defaults to None, so that results stored without it still match."""

    configurations: tuple[str, ...]
    version: int = VERSION
    output: str | None = None
    dims: tuple[int, int, int, int] | None = None
    device: tuple[str, ...] = ("auto",)
    parallel: Literal["lattice", "ranks", "gpus"] = "lattice"
    gauge_fixing: Literal["coulomb", "landau"] | None = None
    link_smearing: LinkSmearing | None = None
    flow: Flow | None = None
    action: Action = Action()
    solver: Solver = Solver()
    quarks: dict[str, Quark] = field(default_factory=dict)
    smearing: dict[str, Smearing] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=lambda: {"point": Source()})
    measure: Measure = Measure()
    three_point: dict[str, ThreePoint] | None = None

    def __post_init__(self) -> None:
        if not (self.configurations and self.device and self.sources):
            raise InputError("configurations, device and sources must not be empty")
        for path in (*self.configurations, *[self.output] * (self.output is not None)):
            if not path or min(path) < " ":
                raise InputError(f"{path!r} is no path: write folders with /, since a backslash starts an escape")
        if self.dims:
            check_dims(self.dims)
        if not self.quarks and not self.flow:
            raise InputError("there is nothing to measure: add a table such as [quarks.light], with kappa or mass")
        if "point" in self.smearing:
            raise InputError("[smearing.point]: that name stands for no smearing")
        self._check_references()

    def _check_references(self) -> None:
        smearings = ["point", *self.smearing]
        for name, source in self.sources.items():
            for used in (source.smearing, *source.sinks):
                _defined("smearing", used, f"sources.{name}", smearings)
            if source.kind == "noise" and NUCLEONS.keys() & self.hadrons_from(name):
                raise InputError(f"[sources.{name}]: Z4 noise gives mesons only, so measure nucleons in another job")
        for name, wanted in (self.three_point or {}).items():
            _defined("quark", wanted.quark, f"three_point.{name}", self.quarks)
            _defined("source", wanted.source, f"three_point.{name}", self.sources)
            _defined("smearing", wanted.sink, f"three_point.{name}", smearings)

    def three_points_from(self, source: str) -> dict[str, ThreePoint]:
        return {name: wanted for name, wanted in (self.three_point or {}).items() if wanted.source == source}

    def hadrons_from(self, source: str) -> set[str]:
        return {*self.measure.hadrons, *(wanted.hadron for wanted in self.three_points_from(source).values())}

    @property
    def parameters(self) -> dict[str, Any]:
        """Everything that the results depend on, as plain data."""
        plain = asdict(self) | {"solver": {"tol": self.solver.tol}}
        how = ("configurations", "version", "output", "dims", "device", "parallel")
        return dict(json.loads(json.dumps({key: value for key, value in plain.items() if key not in how})))
