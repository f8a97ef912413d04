"""Files: one module for each format."""

from quarkstream.io.distillation import (
    load_elementals,
    load_modes,
    load_perambulators,
    save_elementals,
    save_modes,
    save_perambulators,
)
from quarkstream.io.load import load_gauge
from quarkstream.io.propagators import load_propagator, save_propagator
from quarkstream.io.pyquda import from_pyquda, to_pyquda
from quarkstream.io.save import save_gauge

__all__ = [
    "from_pyquda",
    "load_elementals",
    "load_gauge",
    "load_modes",
    "load_perambulators",
    "load_propagator",
    "save_elementals",
    "save_gauge",
    "save_modes",
    "save_perambulators",
    "save_propagator",
    "to_pyquda",
]
