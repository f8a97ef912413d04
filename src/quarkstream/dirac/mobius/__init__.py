"""Möbius domain-wall quarks."""

from quarkstream.dirac.mobius.action import Mobius

__all__ = ["Mobius"]
