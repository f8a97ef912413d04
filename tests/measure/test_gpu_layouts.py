from types import SimpleNamespace

import oracle
from standin import GpuStandIn

import quarkstream as qs

DIMS = (2, 2, 2, 4)


def measure(device):
    U = qs.GaugeField.from_numpy(oracle.links(DIMS), device)
    D = qs.WilsonClover(U, mass=40.0)
    random = qs.Propagator.from_numpy(oracle.normal((*DIMS[::-1], 4, 4, 3, 3)), device)
    noise = qs.noise_source(U.lattice, seed=1, parity=qs.EVEN)
    up = qs.gaussian_smear(qs.point_source(U.lattice, (1, 0, 1, 2)), U, 1.0, 2) + noise
    down = qs.gaussian_smear(random, U, 1.0, 3, momentum=(0.3, 0, 0))
    return [
        qs.mesons(up, down, ["g5", "gx"], momenta=[(0, 0, 0), (1, 0, 1)]),
        qs.meson(up, up),
        qs.nucleon(up, down),
        qs.baryon("omega", strange=down),
        qs.quark_loops(SimpleNamespace(U=U, solve=lambda source: D @ source), seed=1, dilution="spin"),
        qs.nucleon_sequential_source(up, down, 2, "up").to_numpy(),
        qs.conserved_current(up, down, D, 3),
        qs.laplacian(up, U).to_numpy(),
        qs.multishift_cg(D, up, [0.0, 1.0], 1e-14)[1].to_numpy(),
        qs.laplacian_eigenpairs(U, 20).values,
        qs.normal_eigenpairs(D, 1, tol=0.9).values,
    ]


def test_every_kernel_compiles_for_a_gpu_and_agrees_with_the_cpu():
    for on_gpu, on_cpu in zip(measure(GpuStandIn()), measure("cpu")):
        assert oracle.error(on_gpu, on_cpu) < 1e-11
