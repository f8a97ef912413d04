"""Matrix products and a language model's decode step in torch, against which the roofline machines are checked.

Both need an NVIDIA card and a CUDA build of torch, and report nothing without them.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from statistics import median
from typing import Any, NamedTuple

from quarkstream.bench.case import Bench, case
from quarkstream.bench.result import Result

SHAPES = (
    *((size, size, size) for size in (128, 512, 1024, 2048, 4096, 8192, 16384)),
    *((rows, 8192, 8192) for rows in (1, 16, 64, 128, 256, 512, 2048)),
    *((16, 4096, 4096), (8, 32768, 16384), (8192, 8192, 256), (3000, 5000, 7000)),
)
BATCHES_AND_CONTEXTS = ((1, 1024), (1, 16384), (8, 4096), (8, 16384), (32, 1024), (32, 8192), (128, 1024), (256, 512))
ROTATED_BYTES = 2**28  # products take turns among this many bytes of operands, so that none stays in the L2 cache


class Model(NamedTuple):
    """Llama's layers. The defaults are the sizes of Qwen2.5-7B."""

    layers: int = 28
    hidden: int = 3584
    ffn: int = 18944
    heads: int = 28
    kv_heads: int = 4
    vocabulary: int = 152064

    @property
    def head_size(self) -> int:
        return self.hidden // self.heads


def _replay_seconds(work: Callable[[], object], where: str) -> float:
    """The median time of `work`, replayed as a CUDA graph on a card."""
    import torch

    work()
    wait: Callable[[], None] = torch.cuda.synchronize if where != "cpu" else lambda: None
    if where != "cpu":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        work = graph.replay
    times: list[float] = []
    while len(times) < 5 or sum(times) < 0.1:
        wait()
        start = time.perf_counter()
        work()
        wait()
        times.append(time.perf_counter() - start)
    return median(times)


def time_gemm(m: int, n: int, k: int, where: str, rotated_bytes: int = ROTATED_BYTES) -> Result:
    import torch

    flops, size = 2 * m * n * k, 2 * (m * k + k * n + m * n)
    copies, repeats = min(256, 1 + rotated_bytes // size), min(256, 1 + int(rotated_bytes * 1e4 / flops))
    a, b, c = (torch.randn(copies, *shape, dtype=torch.bfloat16, device=where) for shape in ((m, k), (n, k), (m, n)))
    count = max(copies, repeats)

    def products() -> None:
        for index in range(count):
            torch.mm(a[index % copies], b[index % copies].T, out=c[index % copies])

    seconds = _replay_seconds(products, where) / count
    return Result(f"BF16 GEMM {m}x{n}x{k}", seconds, flops, size, {"m": m, "n": n, "k": k})


def _random_weights(model: Model, where: str) -> tuple[list[list[Any]], Any]:
    import torch

    def matrix(rows: int, columns: int) -> Any:
        return torch.empty(rows, columns, dtype=torch.bfloat16, device=where).normal_(0, columns**-0.5)

    projections = (model.heads + 2 * model.kv_heads) * model.head_size
    shapes = (
        (projections, model.hidden),
        (model.hidden, model.heads * model.head_size),
        (2 * model.ffn, model.hidden),
        (model.hidden, model.ffn),
    )
    return [[matrix(*shape) for shape in shapes] for _ in range(model.layers)], matrix(model.vocabulary, model.hidden)


def _decode_step(model: Model, layers: list[list[Any]], head: Any, cache: Any, x: Any) -> Any:
    """One token for each sequence. `cache` has axes [layer, key or value, sequence, position, head, channel]."""
    import torch
    from torch.nn import functional

    batch, size = len(x), model.head_size
    gain, angle = torch.ones_like(x[0]), torch.ones_like(x[0, :size])
    for (qkv, output, gate_and_up, down), (keys, values) in zip(layers, cache):
        heads = (functional.rms_norm(x, gain.shape, gain) @ qkv.T).view(batch, -1, size)
        heads = torch.addcmul(heads * angle, heads.roll(size // 2, -1), angle, value=0.1)  # the cost of a rotation
        query, keys[:, -1], values[:, -1] = heads.split((model.heads, model.kv_heads, model.kv_heads), 1)
        # The queries that share a key head are its rows, so that the cache is read once.
        attended = functional.scaled_dot_product_attention(
            query.view(batch, model.kv_heads, -1, size), keys.transpose(1, 2), values.transpose(1, 2)
        )
        x = x + attended.reshape(batch, -1) @ output.T
        gate, up = (functional.rms_norm(x, gain.shape, gain) @ gate_and_up.T).chunk(2, -1)
        x = x + (functional.silu(gate) * up) @ down.T
    return (functional.rms_norm(x, gain.shape, gain) @ head.T).argmax(-1)


def time_decode(model: Model, steps: Sequence[tuple[int, int]], where: str) -> Iterator[Result]:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    layers, head = _random_weights(model, where)
    for batch, context in steps:
        shape = (model.layers, 2, batch, context, model.kv_heads, model.head_size)
        cache = torch.empty(shape, dtype=torch.bfloat16, device=where).normal_()
        x = torch.randn(batch, model.hidden, dtype=torch.bfloat16, device=where)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            seconds = _replay_seconds(partial(_decode_step, model, layers, head, cache, x), where)
        weights = head.numel() + sum(matrix.numel() for layer in layers for matrix in layer)
        name, details = f"decode step, batch {batch}, context {context}", {"batch": batch, "context": context}
        yield Result(name, seconds, 2 * batch * weights, 2 * (weights + cache.numel()), details)
        del cache


def _on_card(bench: Bench, measure: Callable[[str], Iterator[Result]]) -> Iterator[Result]:
    if not bench.device.name.startswith("cuda") or not find_spec("torch"):
        return
    import torch

    if torch.cuda.is_available():
        with torch.cuda.device(bench.device.name):
            yield from measure(bench.device.name)
            torch.cuda.empty_cache()


@case
def dense_gemm(bench: Bench) -> Iterator[Result]:
    return _on_card(bench, lambda where: (time_gemm(*shape, where) for shape in SHAPES))


@case
def dense_decode(bench: Bench) -> Iterator[Result]:
    return _on_card(bench, lambda where: time_decode(Model(), BATCHES_AND_CONTEXTS, where))
