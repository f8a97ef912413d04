"""Every kernel compiles with NVRTC, and gives the CPU's result in the GPU's layouts."""

import numpy as np
import oracle
import pytest
from standin import GpuStandIn

import quarkstream as qs


def opened(U):
    links = U.to_numpy()
    links[3, -1] = 0
    return qs.GaugeField.from_numpy(links, U.device)


OPERATIONS = {
    "unit": lambda U: qs.unit_gauge(U.lattice).to_numpy(),
    "observables": lambda U: [qs.plaquette(U), qs.link_trace(U), qs.polyakov_loop(U), *qs.wilson_loops(U, 2, 2).flat],
    "stout": lambda U: qs.stout_smear(U, 0.1, 2, "xzt").to_numpy(),
    "ape": lambda U: qs.ape_smear(U, 2.5, 1, "xy").to_numpy(),
    "wilson": lambda U: qs.gradient_flow(U, 0.02, 0.02).U.to_numpy(),
    "symanzik": lambda U: qs.gradient_flow(U, 0.02, 0.02, "symanzik").charge,
    "open": lambda U: qs.gradient_flow(opened(U), 0.02, 0.02).energy_by_slice,
}
SINGLE_PRECISION = {
    "random": lambda U: qs.random_gauge(U.lattice, 0.1, 1).to_numpy(),
    "heatbath": lambda U: qs.heatbath(U, 6.0, seed=1, overrelaxation=1).to_numpy(),
    "fixing": lambda U: qs.fix_gauge(U, "coulomb", tol=1e-3).to_numpy(),
}


@pytest.fixture(scope="module")
def fields():
    links = oracle.links((4, 2, 2, 6), roughness=0.2)
    return [qs.GaugeField.from_numpy(links, device) for device in (GpuStandIn(), "cpu")]


@pytest.mark.parametrize("name", OPERATIONS | SINGLE_PRECISION)
def test_gpu_and_cpu_agree(fields, name):
    on_gpu, on_cpu = (np.array((OPERATIONS | SINGLE_PRECISION)[name](U)) for U in fields)
    assert oracle.error(on_gpu, on_cpu) < (1e-13 if name in OPERATIONS else 1e-4)
