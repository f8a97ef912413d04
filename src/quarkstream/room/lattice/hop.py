"""The predicted speed of the Wilson hop on a simulated chip."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from quarkstream.devices.simulated.device import SimulatedDevice
from quarkstream.devices.simulated.planning import Prediction
from quarkstream.dirac.hop import HOP_FLOPS, hop
from quarkstream.dirac.links import Form, HopLinks
from quarkstream.dirac.stencil import Hop, apply_hop
from quarkstream.errors import InputError
from quarkstream.kernel.ir import Type
from quarkstream.kernel.storage import SPINOR, Element
from quarkstream.lattice import EVEN, ODD, Field, Lattice


def hop_arguments(device: SimulatedDevice, dims: Sequence[int], precision: Type, columns: int) -> tuple[Any, ...]:
    """Those of `apply_hop` from odd to even sites, as fields without data, so that any size can be planned."""
    lattice = Lattice(dims, device)
    matrices = (Form.TWO_ROWS if device.compresses(precision, columns) else Form.WHOLE).value
    needed = lattice.volume * precision.bytes * (SPINOR.components * columns + matrices.components // 2)
    if needed > device.machine.memory_bytes:
        raise InputError(
            f"a hop of {columns} columns on {lattice} needs {needed / 1e9:.3g} GB, "
            f"and {device.name} has {device.machine.memory_bytes / 1e9:.3g} GB"
        )

    def field(parity: int, element: Element, columns: int) -> Field:
        return Field(lattice.parity[parity], element, precision, columns, data=np.empty(0, precision.dtype))

    return field(EVEN, SPINOR, columns), Hop(hop, HopLinks(field(EVEN, matrices, 1))), field(ODD, SPINOR, columns)


def predict_hop(
    device: SimulatedDevice, arguments: tuple[Any, ...], whole: bool = False
) -> tuple[Prediction, dict[str, Any]]:
    """The prediction and its figures. Attainable is what the memory gives a stream with as many reads and writes."""
    prediction, out, chip = device.predict(apply_hop, *arguments, whole=whole), arguments[0], device.chip
    seconds, moved = prediction.cycles / chip.hertz, prediction.bytes_read + prediction.bytes_written
    least, flops = apply_hop.trace(*arguments)[0].bytes * out.sites.count, HOP_FLOPS * out.sites.count * out.columns
    streaming = chip.streaming_cycles(prediction.bytes_read, prediction.bytes_written, chip.cores.groups)
    return prediction, {
        "workload": f"hop, {out.columns} columns of {out.precision!r} on {out.lattice}",
        "cycles": prediction.cycles,
        "seconds": seconds,
        "seconds_per_column": seconds / out.columns,
        "flops": flops,
        "gigaflops": flops / seconds / 1e9,
        "bytes": moved,
        "bytes_over_least": moved / least,
        "gigabytes_per_second": moved / seconds / 1e9,
        "share_of_attainable_bandwidth": streaming / prediction.cycles,
        "tiling": str(prediction.shape),
        "steps": prediction.steps,
        "simulated_steps": prediction.simulated_steps,
    }
