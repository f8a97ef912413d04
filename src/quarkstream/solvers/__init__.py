"""Krylov methods, eigensolvers and multigrid. The same code runs on every device."""

from quarkstream.solvers.eigen import Eigenpairs, laplacian_eigenpairs, normal_eigenpairs
from quarkstream.solvers.multigrid.hierarchy import Multigrid
from quarkstream.solvers.multishift import multishift_cg
from quarkstream.solvers.report import SolveReport

__all__ = ["Eigenpairs", "Multigrid", "SolveReport", "laplacian_eigenpairs", "multishift_cg", "normal_eigenpairs"]
