"""Lattice QCD on GPUs and CPUs, from kernels written once in Python."""

from quarkstream.launcher import is_launched

TYPE_CHECKING = False  # importing typing takes a while, in which the command line could not yet catch Ctrl-C
if TYPE_CHECKING:
    from typing import Any

__version__ = "0.1.0"

if is_launched():
    from quarkstream.lattice.ranks import join_early

    join_early()

# The public names are the `__all__` of these. They load on first use, so that `quarkstream --help` starts at once.
_PACKAGES = ("errors", "kernel", "devices", "lattice", "gauge", "dirac", "solvers", "hmc", "io", "measure", "workflow")


def __getattr__(name: str) -> "Any":
    from importlib import import_module
    from importlib.util import find_spec

    if name == "__all__":
        return __dir__()
    if not name.startswith("_"):
        if find_spec(f"quarkstream.{name}"):
            return import_module(f"quarkstream.{name}")
        for package in (import_module(f"quarkstream.{package}") for package in _PACKAGES):
            if name in package.__all__:
                return getattr(package, name)
    raise AttributeError(f"module 'quarkstream' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(name for package in _PACKAGES for name in __getattr__(package).__all__)
