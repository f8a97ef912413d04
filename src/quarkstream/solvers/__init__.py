"""Krylov methods, eigensolvers and multigrid, for any linear map. The same code runs on every device."""

from quarkstream.solvers.deflation.storage import find_low_modes, load_low_modes, save_low_modes
from quarkstream.solvers.driver import bicgstab, cg
from quarkstream.solvers.eigen import Eigenpairs, eigenpairs, normal_eigenpairs
from quarkstream.solvers.maps import LinearMap, linear_map
from quarkstream.solvers.multigrid.setup import Multigrid
from quarkstream.solvers.multishift import multishift_cg
from quarkstream.solvers.report import SolveReport

__all__ = [
    "Eigenpairs",
    "LinearMap",
    "Multigrid",
    "SolveReport",
    "bicgstab",
    "cg",
    "eigenpairs",
    "find_low_modes",
    "linear_map",
    "load_low_modes",
    "multishift_cg",
    "normal_eigenpairs",
    "save_low_modes",
]
