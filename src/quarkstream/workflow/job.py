"""A job: what to measure, on which configurations. docs/jobs.md describes every key."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal

from quarkstream.arguments import Between, SolverName
from quarkstream.errors import InputError
from quarkstream.gauge.flow import flow_times
from quarkstream.lattice.geometry import check_dims
from quarkstream.measure import gamma_matrix
from quarkstream.measure.smearing import smearing_steps
from quarkstream.workflow import staggered
from quarkstream.workflow.actions import Action, Quark
from quarkstream.workflow.distillation.tables import Basis, Matrix, check_tables
from quarkstream.workflow.hadrons import NUCLEONS, families_of, gamma_pairs, is_meson, plain_name
from quarkstream.workflow.links import LinkSmearing, SpatialLinkSmearing
from quarkstream.workflow.schema import Count, Positive, Size, Steps, Tolerance, parse_document, unknown

VERSION = 1
Coordinate = Annotated[int, Between(0, 2**20)]
Wave = Annotated[int, Between(-1000, 1000)]
Boost = Annotated[float, Between(-1000, 1000)]
# Keys that change no result.
_INCIDENTAL = {"configurations", "version", "output", "propagators", "dims", "device", "parallel"}
_INCIDENTAL_IN = {"sources": "keep", "smearing": "allow_unstable", "distillation": "keep"}


def _distinct(name: str, items: tuple[Any, ...]) -> None:
    if not items or len(set(items)) < len(items):
        raise InputError(f"{name} must list at least one, and none twice")


def _defined(what: str, name: str, table: str, known: Collection[str]) -> None:
    if name not in known:
        unknown(f"{what} {name!r} in [{table}]", name, known)


@dataclass(frozen=True)
class Solver:
    tol: Tolerance = 1e-10
    method: SolverName = "auto"
    max_iterations: Annotated[int, Between(1, 10**9)] = 100_000


@dataclass(frozen=True)
class Smearing:
    width: Size
    steps: Steps | None = None
    links: SpatialLinkSmearing | None = None
    momentum: tuple[Boost, Boost, Boost] | None = None
    allow_unstable: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", smearing_steps(self.width, self.steps, self.allow_unstable))


@dataclass(frozen=True)
class Loose:
    """The method is fixed, since the correction is unbiased only if all loose solves are alike."""

    tol: Tolerance
    exact: Count = 1
    method: Literal["bicgstab", "cg", "multigrid"] = "bicgstab"


@dataclass(frozen=True)
class Source:
    kind: Literal["point", "wall", "noise"] = "point"
    positions: tuple[tuple[Coordinate, Coordinate, Coordinate, Coordinate], ...] | None = None
    random: Count | None = None
    smearing: str = "point"
    sinks: tuple[str, ...] = ("point",)
    seed: Annotated[int, Between(0, 2**32 - 1)] = 0
    loose: Loose | None = None
    keep: bool = False

    def __post_init__(self) -> None:
        if self.positions is not None:
            _distinct("positions", self.positions)
        _distinct("sinks", self.sinks)
        if self.loose and (self.positions or (self.random or 0) <= self.loose.exact):
            raise InputError(
                f"loose solves need more than {self.loose.exact} random positions, and no fixed ones, "
                "whose corrections would not stand for the others'"
            )


@dataclass(frozen=True)
class Measure:
    hadrons: tuple[str, ...] = ("pion",)
    momenta: tuple[tuple[Wave, Wave, Wave], ...] = ((0, 0, 0),)

    def __post_init__(self) -> None:
        for hadron in self.hadrons:
            families_of(hadron)
        object.__setattr__(self, "hadrons", tuple(map(plain_name, self.hadrons)))
        _distinct("hadrons", self.hadrons)
        _distinct("momenta", self.momenta)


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
class Loops:
    quark: str
    gammas: tuple[str, ...] = ("1", "g5")
    momenta: tuple[tuple[Wave, Wave, Wave], ...] = ((0, 0, 0),)
    hits: Count = 1
    dilution: tuple[Literal["spin", "colour"], ...] = ("spin", "colour")
    probing: Count = 2
    time_dilution: Count = 1
    seed: Annotated[int, Between(0, 2**32 - 1)] = 0

    def __post_init__(self) -> None:
        _distinct("gammas", self.gammas)
        _distinct("momenta", self.momenta)
        for gamma in self.gammas:
            gamma_matrix(gamma)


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
    propagators: str | None = None
    dims: tuple[int, int, int, int] | None = None
    device: tuple[str, ...] = ("auto",)
    parallel: Literal["lattice", "ranks", "gpus"] = "lattice"
    gauge_fixing: Literal["coulomb", "landau"] | None = None
    link_smearing: LinkSmearing | None = None
    flow: Flow | None = None
    action: Action = field(default_factory=Action)
    solver: Solver = Solver()
    quarks: dict[str, Quark] = field(default_factory=dict)
    smearing: dict[str, Smearing] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=lambda: {"point": Source()})
    measure: Measure = Measure()
    three_point: dict[str, ThreePoint] | None = None
    loops: dict[str, Loops] | None = None
    distillation: dict[str, Basis] | None = None
    matrices: dict[str, Matrix] | None = None

    def __post_init__(self) -> None:
        if not (self.configurations and self.device and self.sources):
            raise InputError("configurations, device and sources must not be empty")
        for path in (*self.configurations, self.output, self.propagators):
            if path is not None and min(path, default="") < " ":
                raise InputError(f"{path!r} is no path: write folders with /, since a backslash starts an escape")
        if self.dims:
            check_dims(self.dims)
        if not self.quarks and not self.flow:
            raise InputError("there is nothing to measure: add a table such as [quarks.light], with kappa or mass")
        if "point" in self.smearing:
            raise InputError("[smearing.point]: that name stands for no smearing")
        self._check_references()
        staggered.check_job(self)
        check_tables(self.distillation or {}, self.matrices or {}, self.flavours)

    def _check_references(self) -> None:
        smearings = ["point", *self.smearing]
        for name, source in self.sources.items():
            for used in (source.smearing, *source.sinks):
                _defined("smearing", used, f"sources.{name}", smearings)
            if source.kind == "noise" and not all(is_meson(each) for each in self.hadrons_from(name)):
                raise InputError(f"[sources.{name}]: Z4 noise gives mesons only, so measure baryons in another job")
            for quark, flavour in self.flavours.items():
                if source.loose and source.loose.tol <= (flavour.tol or 0):
                    raise InputError(f"[sources.{name}]: loose.tol must be above the tol of {quark}, {flavour.tol:g}")
        for name, wanted in (self.three_point or {}).items():
            _defined("quark", wanted.quark, f"three_point.{name}", self.quarks)
            _defined("source", wanted.source, f"three_point.{name}", self.sources)
            _defined("smearing", wanted.sink, f"three_point.{name}", smearings)
        for name, table in (self.loops or {}).items():
            _defined("quark", table.quark, f"loops.{name}", self.quarks)
        for hadron in self.measure.hadrons if self.quarks else ():
            if not self.flavours_of(hadron):
                is_few = any(map(self._alike, families_of(hadron)))
                raise InputError(f"[measure]: {hadron} needs {'two different quarks' if is_few else 'another action'}")

    def _alike(self, element: str) -> list[str]:
        """The quarks with this element, lightest first."""
        names = (name for name, quark in self.quarks.items() if quark.kind.element == element)
        return sorted(names, key=lambda name: (self.quarks[name].bare_mass, name))

    def flavours_of(self, hadron: str) -> list[tuple[str, ...]]:
        """Each choice of its quarks."""
        families = families_of(hadron).values()
        return [quarks for family in families for quarks in family.flavours(hadron, self._alike(family.element))]

    def three_points_from(self, source: str) -> dict[str, ThreePoint]:
        return {name: wanted for name, wanted in (self.three_point or {}).items() if wanted.source == source}

    def is_boosted(self, smearing: str) -> bool:
        return smearing in self.smearing and any(self.smearing[smearing].momentum or ())

    def hadrons_from(self, source: str) -> set[str]:
        return {*self.measure.hadrons, *(wanted.hadron for wanted in self.three_points_from(source).values())}

    @cached_property
    def flavours(self) -> dict[str, Quark]:
        """The quarks, each with what it takes from the shared tables."""
        return {
            name: quark.completed(self.action, self.solver.tol, self.link_smearing)
            for name, quark in self.quarks.items()
        }

    def placed(self, dims: Sequence[int], boundary: str) -> "Job":
        """With a position for each source that has none: the origin, or the middle of an open lattice."""
        default = ((0, 0, 0, int(dims[3]) // 2 * (boundary == "open")),)
        bare = [name for name, source in self.sources.items() if not (source.positions or source.random)]
        return replace(
            self, sources=self.sources | {name: replace(self.sources[name], positions=default) for name in bare}
        )

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """Everything that the results depend on, as plain data."""
        plain: dict[str, Any] = asdict(replace(self, quarks=self.flavours)) | {"solver": {"tol": self.solver.tol}}
        for table, key in _INCIDENTAL_IN.items():
            for entry in (plain[table] or {}).values():
                del entry[key]
        return dict(json.loads(json.dumps({key: value for key, value in plain.items() if key not in _INCIDENTAL})))

    @staticmethod
    def from_parameters(parameters: dict[str, Any]) -> "Job":
        """The job that stored results belong to, but for its files and devices."""
        document: dict[str, Any] = without_unset(parameters) | {"configurations": "*"}
        for smearing in document.get("smearing", {}).values():
            smearing["allow_unstable"] = True
        job: Job = parse_document(Job, document)
        return job


def without_unset(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key: without_unset(value) if isinstance(value, dict) else value
        for key, value in table.items()
        if value is not None
    }
