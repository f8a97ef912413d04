"""An HMC run: what its file may say. docs/hmc.md describes every key."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Annotated, Any, Literal

from quarkstream.arguments import Between
from quarkstream.errors import InputError
from quarkstream.gauge import GaugeAction
from quarkstream.gauge.flow import flow_times
from quarkstream.hmc import Plan, SeaQuark
from quarkstream.hmc.pseudofermions import ACTION_TOL
from quarkstream.io.formats import format_name
from quarkstream.lattice import GaugeField
from quarkstream.lattice.geometry import check_dims
from quarkstream.workflow.actions import ACTIONS, Action, Couplings, Operator, Quark

VERSION = 1
Count = Annotated[int, Between(0, 10**9)]


@dataclass(frozen=True)
class Gauge:
    beta: Annotated[float, Between(1e-3, 1e3)]
    action: Literal["wilson", "symanzik", "iwasaki", "dbw2", "one-loop"] = "wilson"
    c1: float | None = None
    u0: float | None = None
    boundary: Literal["periodic", "open"] = "periodic"
    cg: Annotated[float, Between(0, 100)] = 1.0

    def __post_init__(self) -> None:
        if (self.action == "one-loop") != (self.u0 is not None) or (self.u0 and self.c1 is not None):
            raise InputError("the one-loop action needs u0 and has no c1, and the others have no u0")
        if self.cg != 1 and self.boundary != "open":
            raise InputError('cg belongs to boundary = "open"')
        self.with_flavours(0)

    def with_flavours(self, flavours: int) -> GaugeAction:
        if self.u0 is not None:
            return GaugeAction.one_loop(self.beta, self.u0, flavours, cG=self.cg)
        return GaugeAction.named(self.action, self.beta, c1=self.c1, cG=self.cg)


@dataclass(frozen=True, kw_only=True)
class Sea(Quark, Action):
    """The keys of a measurement job's quark and action."""

    flavours: Annotated[int, Between(1, 4)]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.link_smearing and (self.link_smearing.method != "stout" or len(self.link_smearing.directions) != 4):
            raise InputError("sea quarks take stout smearing in all four directions, and no other")
        if self.tol is not None:
            raise InputError("a sea quark has no tol: its tolerances are tuned, or set in [integrator.quarks.NAME]")

    def operator(self, V: GaugeField) -> Operator:
        quark = Quark(**{entry.name: getattr(self, entry.name) for entry in fields(Quark)})
        return ACTIONS[self.action].make(V, quark.completed(Couplings(), ACTION_TOL), self.boundary)

    @property
    def quark(self) -> SeaQuark:
        smearing = self.link_smearing
        stout = (smearing.rho or 0.0, smearing.steps) if smearing else (0.0, 0)
        return SeaQuark(self.flavours, self.operator, *stout)


@dataclass(frozen=True)
class Flow:
    """E and Q at the flow time `until`, by default after the trajectories whose fields are saved."""

    step: Annotated[float, Between(1e-6, 1)] = 0.05
    until: Annotated[float, Between(0, 1000)] | None = None
    every: Count | None = None

    def __post_init__(self) -> None:
        flow_times(self.step, self.until or 0, "wilson")


@dataclass(frozen=True)
class Run:
    """A key that is added to the format defaults to None, so that runs begun without it still match."""

    dims: tuple[int, int, int, int]
    trajectories: Count
    seed: Annotated[int, Between(0, 2**63 - 1)]
    gauge: Gauge
    version: int = VERSION
    output: str | None = None
    quarks: dict[str, Sea] = field(default_factory=dict)
    start: str | None = None
    thermalisation: Count | None = None
    length: Annotated[float, Between(1e-6, 100)] = 1.0
    acceptance: Annotated[float, Between(0.3, 0.999)] = 0.85
    save_every: Annotated[int, Between(1, 10**9)] = 10
    format: str = "ildg"
    reversibility_every: Count = 0
    flow: Flow = Flow()
    integrator: Plan | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        check_dims(self.dims)
        format_name(self.format)
        for path in (self.output, self.start):
            if path is not None and (not path or min(path) < " "):
                raise InputError(f"{path!r} is no path: write folders with /, since a backslash starts an escape")

    @property
    def gauge_action(self) -> GaugeAction:
        return self.gauge.with_flavours(sum(sea.flavours for sea in self.quarks.values()))

    @property
    def flow_time(self) -> float:
        """By default it smooths over half the shortest extent, sqrt(8 t) = L/2, but t is 4 at most."""
        return min(min(self.dims) ** 2 / 32, 4.0) if self.flow.until is None else self.flow.until

    @property
    def parameters(self) -> dict[str, Any]:
        """What may not change within a chain, as plain data."""
        plain = asdict(self) | {"flow": {"step": self.flow.step, "until": self.flow_time}}
        kept = ("dims", "seed", "gauge", "quarks", "thermalisation", "length", "acceptance", "flow")
        return dict(json.loads(json.dumps({key: plain[key] for key in kept})))


def plan_as_toml(plan: Plan) -> str:
    """The `[integrator]` of a run file. JSON writes these values as TOML does."""

    def table(header: str, values: dict[str, Any]) -> str:
        lines = (f"{key} = {json.dumps(value)}" for key, value in values.items() if value is not None)
        return "\n".join([header, *lines, ""])

    tables = [table("[[integrator.levels]]", asdict(level)) for level in plan.levels]
    tables += [
        table(f"[integrator.quarks.{json.dumps(name, ensure_ascii=False)}]", asdict(own))
        for name, own in plan.quarks.items()
    ]
    return "\n".join(
        ["# The settings in use. To change them, add these tables to the run file and edit them there.\n", *tables]
    )
