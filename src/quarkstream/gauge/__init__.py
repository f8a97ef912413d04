"""Gauge-field physics, as kernels."""

from quarkstream.gauge.action import GaugeAction
from quarkstream.gauge.clover_density import energy_density, topological_charge
from quarkstream.gauge.fixing import fix_gauge, fixing_transformation, gauge_transform
from quarkstream.gauge.flow import Flow, flow_scales, gradient_flow
from quarkstream.gauge.forces import Force, force
from quarkstream.gauge.loops import polyakov_loop, wilson_loops
from quarkstream.gauge.monte_carlo import heatbath, quenched_ensemble
from quarkstream.gauge.observables import link_trace, plane_plaquettes, plaquette
from quarkstream.gauge.smearing import ape_smear, hyp_smear, stout_smear
from quarkstream.gauge.start import random_gauge, unit_gauge

__all__ = [
    "Flow",
    "Force",
    "GaugeAction",
    "ape_smear",
    "energy_density",
    "fix_gauge",
    "fixing_transformation",
    "flow_scales",
    "force",
    "gauge_transform",
    "gradient_flow",
    "heatbath",
    "hyp_smear",
    "link_trace",
    "plane_plaquettes",
    "plaquette",
    "polyakov_loop",
    "quenched_ensemble",
    "random_gauge",
    "stout_smear",
    "topological_charge",
    "unit_gauge",
    "wilson_loops",
]
