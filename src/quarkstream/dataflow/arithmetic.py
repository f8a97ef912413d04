"""What the vector and tensor units compute, and how long they take."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from quarkstream.dataflow.dtypes import MX_BLOCK
from quarkstream.dataflow.faults import Fault, Misalignment
from quarkstream.dataflow.memory import Region
from quarkstream.dataflow.rules import PlacedCore
from quarkstream.dataflow.table import Kind, Operation


def _widened(region: Region) -> np.ndarray:
    """Narrow floats are computed in single precision, and rounded when they are stored."""
    values = region.read()
    return values.astype(np.float32) if region.dtype.bits < 32 and values.dtype.kind not in "iu" else values


def apply(target: Region, function: Callable[..., Any], sources: Sequence[Region]) -> None:
    target.write(function(*map(_widened, sources)))


def matmul(c: Region, a: Region, b: Region, accumulate: bool, scales: tuple[Region, Region] | None) -> None:
    left, right = _widened(a), _widened(b)
    if scales:
        left, right = left * _widened(scales[0]).repeat(MX_BLOCK, 1), right * _widened(scales[1]).repeat(MX_BLOCK, 0)
    c.write(left @ right + _widened(c) if accumulate else left @ right)


def _check_operands(core: PlacedCore, operation: Operation) -> None:
    for region in operation.reads + operation.writes:
        if region.memory is not core.scratchpad:
            raise Fault(f"{core} computes only on its own scratchpad, not on {region}")
        if region.offset * 8 % region.dtype.bits and region.dtype.bits > 8:
            raise Misalignment(f"{region} does not start on a whole number of {region.dtype.name}")


def _vector_rate(core: PlacedCore, dtype: str) -> float:
    rates = core.chip.vector.flops_per_cycle
    family = dtype if dtype.startswith(("fp", "bf")) else "fp32"  # integers use the same lanes
    if family not in rates:
        raise Fault(f"this machine has no {dtype} arithmetic: its vector unit has {', '.join(rates)}")
    return rates[family]


def fma_each(target: Region) -> int:
    return 2 * (8 * target.nbytes // target.dtype.bits)


def check_flops(flops: float) -> None:
    if not 0 <= flops < 1e30:
        raise Fault(f"an instruction cannot take {flops} flops")


def vector_cycles(core: PlacedCore, operation: Operation, flops: float) -> float:
    """Arithmetic, or streaming the largest operand, whichever takes longer."""
    _check_operands(core, operation)
    check_flops(flops)
    largest = max((region.nbytes for region in operation.reads + operation.writes), default=0)
    busy = max(flops / _vector_rate(core, operation.dtype), largest / core.chip.scratchpad.bytes_per_cycle)
    return core.chip.vector.start_cycles + busy


def matmul_cost(
    core: PlacedCore, operation: Operation, scales: tuple[Region, Region] | None
) -> tuple[int, float, float]:
    """The unit that multiplies, the cycles for which it is busy, and the flops."""
    _check_operands(core, operation)
    (c,), (a, b, *_) = operation.writes, operation.reads
    if len(a.shape) != 2 or len(b.shape) != 2 or a.shape[1] != b.shape[0] or c.shape != (a.shape[0], b.shape[1]):
        raise Fault(f"matmul needs c [m, n], a [m, k] and b [k, n], not {c.shape}, {a.shape} and {b.shape}")
    if a.dtype.family != b.dtype.family:
        raise Fault(f"matmul needs factors of one width, not {a.dtype.name} and {b.dtype.name}")
    (m, k), n = a.shape, b.shape[1]
    if scales and (k % MX_BLOCK or (scales[0].shape, scales[1].shape) != ((m, k // MX_BLOCK), (k // MX_BLOCK, n))):
        raise Fault(f"MX scales must have shapes [m, k/{MX_BLOCK}] and [k/{MX_BLOCK}, n]")
    tensor, vector = core.chip.tensor, core.chip.vector
    if tensor and (macs := tensor.macs_per_cycle.get(operation.dtype)):
        depth = macs / tensor.side**2
        return Kind.TENSOR, -(-m // tensor.side) * -(-n // tensor.side) * -(-k // depth), 2 * m * n * k
    rate = _vector_rate(core, operation.dtype)
    padded = -(-n // (rate / 2)) * rate / 2  # lanes run along a row of c
    return Kind.VECTOR, vector.start_cycles + 2 * m * padded * k / rate / vector.matmul_efficiency, 2 * m * n * k
