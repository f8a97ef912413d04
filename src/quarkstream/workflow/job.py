"""The job file: what to measure, on which configurations. docs/jobs.md describes every key."""

import json
import tomllib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from quarkstream.arguments import LEAST_TOL, SolverName
from quarkstream.dirac.wilson import bare_mass
from quarkstream.errors import InputError, naming
from quarkstream.gauge.directions import parse_directions
from quarkstream.gauge.flow import flow_times
from quarkstream.lattice.geometry import check_dims
from quarkstream.measure import gamma_matrix
from quarkstream.workflow.schema import Between, parse_document, unknown

VERSION = 1
MAX_BYTES = 1 << 24
# The gamma matrices whose correlators are averaged.
MESONS = {
    "pion": ("g5",),
    "rho": ("gx", "gy", "gz"),
    "a0": ("1",),
    "a1": ("gx g5", "gy g5", "gz g5"),
    "b1": ("gy gz", "gz gx", "gx gy"),
}
NUCLEONS = {"nucleon": "positive", "nucleon_minus": "negative"}

Steps = Annotated[int, Between(0, 100_000)]
Size = Annotated[float, Between(0, 1000)]
Positive = Annotated[float, Between(1e-6, 1000)]
Coordinate = Annotated[int, Between(0, 2**20)]
Wave = Annotated[int, Between(-1000, 1000)]


def gamma_pairs(meson: str) -> list[tuple[str, str]]:
    """The sink and source matrices of a named meson, of "gamma", or of "sink:source"."""
    if meson in MESONS:
        return [(gamma, gamma) for gamma in MESONS[meson]]
    sink, colon, source = meson.partition(":")
    pair = (sink, source if colon else sink)
    try:
        for gamma in pair:
            gamma_matrix(gamma)
    except InputError:
        unknown(f"hadron {meson!r}", meson, [*MESONS, *NUCLEONS, "g5", "gtg5:g5"])
    return [pair]


def _distinct(name: str, items: tuple[Any, ...]) -> None:
    if not items or len(set(items)) < len(items):
        raise InputError(f"{name} must list at least one, and none twice")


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
class Flow:
    step: Positive
    until: Positive
    action: Literal["wilson", "symanzik"] = "wilson"
    measure_every: Annotated[int, Between(1, 10**9)] = 1

    def __post_init__(self) -> None:
        flow_times(self.step, self.until, self.action)


@dataclass(frozen=True)
class Job:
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
        for name, source in self.sources.items():
            for used in (source.smearing, *source.sinks):
                if used not in ("point", *self.smearing):
                    unknown(f"smearing {used!r} in [sources.{name}]", used, ["point", *self.smearing])
            if source.kind == "noise" and NUCLEONS.keys() & self.measure.hadrons:
                raise InputError(f"[sources.{name}]: Z4 noise gives mesons only, so measure nucleons in another job")

    @property
    def parameters(self) -> dict[str, Any]:
        """Everything that the results depend on, as plain data."""
        plain = asdict(self) | {"solver": {"tol": self.solver.tol}}
        how = ("configurations", "version", "output", "dims", "device", "parallel")
        return dict(json.loads(json.dumps({key: value for key, value in plain.items() if key not in how})))


def read_job(path: Path) -> Job:
    with naming(path):
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError("the file is too large to be a job file")
        try:
            document = tomllib.loads(content.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise InputError("a job file is TOML text in UTF-8: save it with that encoding") from None
        except (ValueError, RecursionError) as error:
            hint = ". Write the folders of a path with /" * (b"\\" in content)
            raise InputError(f"the file is not valid TOML: {error}{hint}") from None
        if document.get("version", VERSION) != VERSION:
            raise InputError(f"version is {document['version']!r:.20}, but this quarkstream reads version {VERSION}")
        job: Job = parse_document(Job, document)
        return job
