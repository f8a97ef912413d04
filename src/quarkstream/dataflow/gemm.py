"""The released address of `quarkstream.room.gemm`. Nothing in quarkstream imports it."""

import sys
from importlib import import_module

timing = sys.modules[f"{__name__}.timing"] = import_module("quarkstream.room.gemm.timing")
values = sys.modules[f"{__name__}.values"] = import_module("quarkstream.room.gemm.values")
