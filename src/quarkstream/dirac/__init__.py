"""Dirac operators and the Laplacian, as kernels."""

from quarkstream.dirac.action import Action
from quarkstream.dirac.laplace import laplacian
from quarkstream.dirac.laplace_modes import laplacian_eigenpairs
from quarkstream.dirac.mobius import Mobius
from quarkstream.dirac.staggered import Staggered
from quarkstream.dirac.wilson import WilsonClover

__all__ = ["Action", "Mobius", "Staggered", "WilsonClover", "laplacian", "laplacian_eigenpairs"]
