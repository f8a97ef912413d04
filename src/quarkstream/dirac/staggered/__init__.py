"""Staggered quarks: naive, asqtad and HISQ."""

from quarkstream.dirac.staggered.action import Staggered

__all__ = ["Staggered"]
