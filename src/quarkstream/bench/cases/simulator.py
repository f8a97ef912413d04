"""The speed of the simulator itself. It runs on the host, whatever the device."""

import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np

from quarkstream.bench.case import Bench, case
from quarkstream.bench.result import Result
from quarkstream.dataflow import Core, Program, Region
from quarkstream.room.programs import run_collective

_TILE = (8, 128)  # of FP32 numbers


def queue_copy(program: Program, core: Core, source: list[Region], target: list[Region]) -> None:
    """Copy tile after tile through two buffers in the core's scratchpad."""
    buffers = list(core.alloc((2, *_TILE), "fp32"))
    filled, emptied = ([program.semaphore() for _ in buffers] for _ in range(2))
    core.get(buffers[0], source[0], signal=filled[0])
    for tile in range(len(source)):
        this, other = tile % 2, 1 - tile % 2
        if tile + 1 < len(source):
            core.get(buffers[other], source[tile + 1], wait=emptied[other] >= (tile + 1) // 2, signal=filled[other])
        core.put(target[tile], buffers[this], wait=filled[this] >= tile // 2 + 1, signal=emptied[this])


def _cpu_seconds(work: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """The least of a few runs, of which the first also loads or compiles."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return min(times), result


def _long_program(instructions: int) -> Program:
    """Every core of a Sunway chip copies 32 tiles of its own, again and again."""
    program = Program("sunway")
    for core in program.cores:
        source, target = map(list, program.memories[core.group].alloc((2, 32, *_TILE), "fp32").assume_written())
        tiles = -(-instructions // (2 * len(program.cores)))
        queue_copy(program, core, [source[i % 32] for i in range(tiles)], [target[i % 32] for i in range(tiles)])
    return program


def _checked_copy(values: np.ndarray) -> np.ndarray:
    program = Program("maia200")
    source, target = program.memory.array(values), program.memory.alloc(values.shape, "fp32")
    queue_copy(program, program.cores[0], list(source), list(target))
    program.run()
    return target.read()


def _pallas_copy(values: np.ndarray) -> Callable[[], np.ndarray]:
    """The same pipeline in JAX's TPU interpret mode, with its race detector on."""
    import jax
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import tpu

    def kernel(source: Any, target: Any, buffers: Any, filled: Any, emptied: Any) -> None:
        def get(tile: Any) -> Any:
            return tpu.make_async_copy(source.at[tile], buffers.at[tile % 2], filled.at[tile % 2])

        def put(tile: Any) -> Any:
            return tpu.make_async_copy(buffers.at[tile % 2], target.at[tile], emptied.at[tile % 2])

        def step(tile: Any, _: None) -> None:
            pl.when(tile > 0)(lambda: put(tile - 1).wait())
            pl.when(tile + 1 < len(values))(lambda: get(tile + 1).start())
            get(tile).wait()
            put(tile).start()

        get(0).start()
        jax.lax.fori_loop(0, len(values), step, None)
        put(len(values) - 1).wait()

    in_main_memory, semaphores = pl.BlockSpec(memory_space=pl.ANY), tpu.SemaphoreType.DMA((2,))
    call = pl.pallas_call(
        kernel,
        out_shape=jax.ShapeDtypeStruct(values.shape, values.dtype),
        in_specs=[in_main_memory],
        out_specs=in_main_memory,
        scratch_shapes=[tpu.VMEM((2, *_TILE), values.dtype), semaphores, semaphores],
        interpret=tpu.InterpretParams(detect_races=True),
    )
    compiled = jax.jit(call)
    return lambda: np.asarray(compiled(values))


@case
def simulator(bench: Bench) -> Iterator[Result]:
    """Instructions a second without values, and a checked copy against Pallas if JAX is installed. In CPU time."""
    queueing, program = _cpu_seconds(lambda: _long_program(500_000), 2)
    seconds = _cpu_seconds(program.time)[0]
    rates = {"instructions_per_second": len(program) / seconds, "with_queueing": len(program) / (seconds + queueing)}
    yield Result(f"timing only, {len(program):,} instructions", seconds, details=rates)

    values = np.random.default_rng(0).random((256, *_TILE), np.float32)
    seconds, copied = _cpu_seconds(lambda: _checked_copy(values))
    details: dict[str, Any] = {"is_right": np.array_equal(copied, values)}
    if find_spec("jax"):
        pallas, copied = _cpu_seconds(_pallas_copy(values), 2)
        details |= {"pallas_is_right": np.array_equal(copied, values), "times_as_fast_as_pallas": pallas / seconds}
    yield Result(f"checked copy of {len(values)} tiles, queued and run", seconds, details=details)

    buffers = np.ones((64, 2**14), np.float32)
    seconds, found = _cpu_seconds(lambda: run_collective("maia200", "allreduce", buffers), 2)
    details = {"is_right": bool((found.result == len(buffers)).all()), "instructions": found.run.instructions}
    yield Result(f"checked allreduce of 64 KiB on {len(buffers)} chips, queued and run", seconds, details=details)
