"""The hop and a solve through PyQCU's bridge, in single precision, with checks and layout conversion included."""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec

from quarkstream.bench.case import Bench, case
from quarkstream.bench.result import Result
from quarkstream.dirac.hop import HOP_FLOPS
from quarkstream.dirac.wilson import bare_mass
from quarkstream.solvers.attempts import DEGREE


@case
def pyqcu(bench: Bench) -> Iterator[Result]:
    if not find_spec("torch"):
        return
    import torch

    bridge = import_module("quarkstream.pyqcu")  # a front end, measured from outside as its users see it
    define, qcu, lattice = bridge.define, bridge.qcu, bench.U.lattice
    U = bridge.tools.oooxyzt2poooxyzt(bench.U.to_torch(False).to(torch.complex64).permute(5, 6, 0, 4, 3, 2, 1))
    U, sites = U.contiguous(), U.shape[-4:]
    b, x = (torch.randn(2, 4, 3, *sites, dtype=U.dtype, device=U.device) for _ in range(2))
    params, argv = bridge.drivers.params_for(lattice.local_dims, U.dtype, lattice.split.grid), define.argv.clone()
    argv[define._MASS_], argv[define._ATOL_] = bare_mass(min(bench.kappas), None), 1e-7 * (12 * lattice.volume) ** 0.5
    blocks = U.new_empty(4, 4, 3, 4, 3, *sites)
    for parity in (0, 1):
        params[define._PARITY_] = parity
        with bridge.drivers.Controls(params, argv) as controls:
            qcu.applyCloversQcu(blocks[parity], blocks[2 + parity], U, *controls)
    with bridge.drivers.Controls(params, argv) as controls:
        out, psi, clover = x[1], b[0], blocks.unbind()
        result = bench.time("PyQCU hop", lambda: qcu.applyWilsonDslashQcu(out, psi, U, *controls))
        yield Result(result.name, result.seconds, HOP_FLOPS * lattice.local_volume / 2, U.nbytes + b.nbytes)
        schur = qcu.applyCloverBistabCgDslashQcu
        yield Result(
            "PyQCU clover Schur product", bench.time("", lambda: schur(out, psi, U, *clover, *controls)).seconds
        )
        result = bench.time("PyQCU clover BiCGStab", lambda: qcu.applyCloverBistabCgQcu(x, b, U, *clover, *controls))
        # A plain BiCGStab iteration has two Schur products. One of ours has that many for each root of its polynomial.
        plain_iterations = DEGREE * bridge.context.find_context(*controls).report.iterations
        result.details = {
            "plain_iterations": plain_iterations,
            "seconds_per_iteration": result.seconds / plain_iterations,
        }
        yield result
