"""Where a job's time goes: each of its parts is timed where the package calls it."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import astuple
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

from quarkstream.bench.result import Result
from quarkstream.devices import Device
from quarkstream.devices.work import count, counting

LOAD, SAVE = "load and verify", "save"
_PARTS = {
    "io.load:GaugeReader.load": LOAD,
    "workflow.worker:Worker._finish": LOAD,  # which waits for another thread to read the file
    "workflow.store:Store.add": "save results",
    "workflow.store:Store.merge": "save results",
    "io.save:write_gauge": SAVE,
    "gauge.monte_carlo:heatbath": "heatbath",
    "gauge.flow:gradient_flow": "flow, E and Q",
    "gauge.smearing:ape_smear": "link smearing",
    "measure.smearing:gaussian_smear": "quark smearing",
    "measure.two_point:mesons": "mesons",
    "measure.baryons:nucleon": "nucleon",
    "dirac.action:Action.solve": "solve",
    "solvers.multigrid.setup:Multigrid.__init__": "multigrid set-up",
}


@contextmanager
def timed_parts(device: Device) -> Iterator[dict[str, Result]]:
    """The time and work of each part that this thread runs in the block, less those of the parts that it calls."""
    parts: dict[str, Result] = {}
    running: list[Result] = []
    thread = threading.current_thread()

    def timed(function: Callable[..., Any], name: str) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            if threading.current_thread() is not thread:
                return function(*arguments, **options)
            running.append(parts.setdefault(name, Result(name, 0.0)))
            device.synchronize()
            start = time.perf_counter()
            try:
                with counting() as work:
                    return function(*arguments, **options)
            finally:
                device.synchronize()
                seconds = time.perf_counter() - start
                for part, sign in zip([running.pop(), *running[-1:]], (1, -1)):
                    part.seconds += sign * seconds
                    part.flops += sign * work.flops
                    part.bytes += sign * work.bytes
                    part.single_flops += sign * work.single_flops
                count(*astuple(work))

        return call

    with ExitStack() as patches:
        functions: dict[str, Any] = {path: resolve_name(f"quarkstream.{path}") for path in _PARTS}
        modules = [module for name, module in sys.modules.items() if name.startswith("quarkstream.")]
        for path, function in functions.items():
            owner, _, attribute = path.rpartition(".") if "." in path.split(":")[1] else ("", "", function.__name__)
            wrapper = timed(function, _PARTS[path])
            for holder in [resolve_name(f"quarkstream.{owner}")] if owner else modules:
                if vars(holder).get(attribute) is function:
                    patches.enter_context(patch.object(holder, attribute, wrapper))
        yield parts
