"""Lowest eigenpairs, by Chebyshev-filtered subspace iteration."""

from quarkstream.solvers.eigen.problems import eigenpairs, normal_eigenpairs
from quarkstream.solvers.eigen.subspace import Eigenpairs

__all__ = ["Eigenpairs", "eigenpairs", "normal_eigenpairs"]
