"""NVIDIA's timings of kernels and collectives, from a checkout of github.com/ai-dynamo/aiconfigurator (Apache-2.0).

Each row becomes the same call of the cost model that `quarkstream simulate` makes for such a kernel.
"""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from quarkstream.dataflow.machine import Machine
from quarkstream.dataflow.network.section import network_of
from quarkstream.errors import InputError
from quarkstream.room.cost import costs_of
from quarkstream.room.cost.groups import exchange
from quarkstream.room.cost.kernels import Routed
from quarkstream.room.cost.storage import Storage
from quarkstream.room.models.blocks import Lookup

Row = dict[str, Any]
CARDS = {"h200": "h200_sxm", "a100-80gb": "a100_sxm", "h100": "h100_sxm", "b200": "b200_sxm"}
_TYPES = {"bfloat16": "bf16", "fp8": "fp8", "int8_wo": "w8a16", "int4_wo": "w4a16", "w4a16_mxfp4": "mxfp4"}
_STORAGE = {name: Storage.named(ours) for name, ours in _TYPES.items()}
_DRAWS = 40


def _product(machine: Machine, row: Row) -> float:
    costs = costs_of(machine)
    return costs.product(costs.times_weights(row["m"], row["n"], row["k"], _STORAGE[row["gemm_dtype"]])).seconds


def _attention(machine: Machine, row: Row) -> float:
    if "mla_dtype" in row:  # DeepSeek-V3's sizes
        lookup = Lookup(row["num_heads"], 1, 2 * 512 + 64, 512 + 64)
    else:
        width = 2 * row["head_dim"]
        lookup = Lookup(row["num_heads"], row["num_key_value_heads"], width, width, row.get("window_size", 0))
    work = lookup.work(row["batch_size"], row["isl"], row["isl"] + row["step"], 1, 2, "bf16")
    return costs_of(machine).attention(work).seconds


@cache
def _busiest(tokens: int, experts: int, chosen: int, chips: int, distribution: str) -> tuple[float, float]:
    """The visits and active experts of the chip that was timed. The tables give only the law of their random load."""
    visits = tokens * chosen
    if distribution == "balanced":
        return max(1, visits / chips), max(1, min(visits, experts) / chips)
    power = 1 - float(distribution.rpartition("_")[2])
    least, most = sorted(end**power for end in ((1, 0.8 * tokens) if visits > experts else (0.01, 2)))
    weights = np.random.default_rng(0).uniform(least, most, (_DRAWS, experts)) ** (1 / power)
    counts = np.minimum(tokens, np.rint(visits * weights / weights.sum(1, keepdims=True)))
    # What rounding and the limit of one visit a token leave over is dealt evenly to the chips' idlest experts.
    spare, counts = (visits - counts.sum(1)) / chips, counts.reshape(_DRAWS, chips, -1)
    own = counts[np.arange(_DRAWS), counts.sum(2).argmax(1)]
    active = np.minimum(experts // chips, np.count_nonzero(own, axis=1) + np.maximum(0, spare))
    return max(1, float(np.mean(own.sum(1) + spare))), max(1, float(np.mean(active)))


def _experts(machine: Machine, row: Row) -> float:
    load = _busiest(row["num_tokens"], row["num_experts"], row["topk"], row["moe_ep_size"], row["distribution"])
    width, is_gated = row["inter_size"] // row["moe_tp_size"], "nongated" not in row["kernel_source"]
    work = Routed(row["num_tokens"], row["num_experts"], *load, row["hidden_size"], width, is_gated)
    return costs_of(machine).experts(work, _STORAGE[row["moe_dtype"]]).seconds


def _collective(machine: Machine, row: Row) -> float:
    return exchange(network_of(machine), row["op_name"].replace("_", ""), row["num_gpus"], 2 * row["message_size"])


class Kind(NamedTuple):
    name: str
    errors: str  # the entry of a machine's [errors] that it counts towards
    table: str
    versions: tuple[str, ...]  # the first that a card has is taken
    rows: dict[str, tuple[Any, ...]]  # the values that its rows have in these columns
    predict: Callable[[Machine, Row], float]


_TENSORRT = "trtllm/1.3.0rc10", "trtllm/1.0.0"
# TensorRT-LLM's attention is not used: on some rows it reads its cache faster than the card's memory can.
_VLLM = "vllm/0.14.0", "vllm/0.19.0"
_NCCL = "nccl/2.26.2", "nccl/2.27.3"
_BF16_CACHE, _HALVES = {"kv_cache_dtype": ("bfloat16",)}, {"nccl_dtype": ("half",)}
_OTHERS = _HALVES | {"op_name": ("all_gather", "reduce_scatter", "alltoall")}
_SUMS = _HALVES | {"op_name": ("all_reduce",)}
_WEIGHT_ONLY = ("trtllm/1.2.0rc5", "trtllm/1.0.0"), {"gemm_dtype": ("int8_wo", "int4_wo")}
KINDS = (
    Kind("BF16 GEMM", "products", "gemm", _TENSORRT, {"gemm_dtype": ("bfloat16",)}, _product),
    Kind("FP8 GEMM", "products", "gemm", _TENSORRT, {"gemm_dtype": ("fp8",)}, _product),
    Kind("Prefill attention", "attention", "context_attention", _VLLM, _BF16_CACHE, _attention),
    Kind("Decode attention", "attention", "generation_attention", _VLLM, _BF16_CACHE, _attention),
    Kind("MLA decode", "latent", "generation_mla", _TENSORRT, _BF16_CACHE, _attention),
    Kind("Experts", "experts", "moe", _TENSORRT, {"moe_dtype": ("bfloat16",)}, _experts),
    Kind("Allreduce on 8", "collectives", "nccl", _NCCL, _SUMS | {"num_gpus": (8,)}, _collective),
    Kind("Allreduce on 2 and 4", "collectives", "nccl", _NCCL, _SUMS | {"num_gpus": (2, 4)}, _collective),
    Kind("Other collectives", "collectives", "nccl", _NCCL, _OTHERS, _collective),
    Kind("Weight-only GEMM", "expanded", "gemm", *_WEIGHT_ONLY, _product),
    Kind("MXFP4 experts", "expanded", "moe", _TENSORRT, {"moe_dtype": ("w4a16_mxfp4",)}, _experts),
)


def is_for_fitting(row: Row) -> bool:
    """Half of all shapes. A shape falls on the same side in every table and on every card."""
    sizes = sorted((key, value) for key, value in row.items() if isinstance(value, int))
    return crc32(repr(sizes).encode()) // 16 % 2 == 0


def rows_of(folder: Path, card: str, kind: Kind) -> Iterator[Row]:
    """`latency` is in milliseconds."""
    try:
        from pyarrow import parquet
    except ImportError:
        raise InputError("reading the timings needs pyarrow: pip install 'quarkstream[validation]'") from None
    if not (home := next(folder.glob(f"**/data/{CARDS[card]}"), None)):
        raise InputError(f"{folder} has no timings of {CARDS[card]}: give a checkout of ai-dynamo/aiconfigurator")
    files = [file for version in kind.versions for file in home.glob(f"*/{version}/{kind.table}_perf.parquet")]
    wanted = [(column, "in", values) for column, values in kind.rows.items()]
    return iter(parquet.read_table(files[0], filters=[*wanted, ("latency", ">", 0)]).to_pylist() if files else ())
