"""Reads a `quantization_config`: which blocks it stores in fewer bits, and in which format."""

import re
from dataclasses import replace
from typing import Any

from quarkstream.room.cost.storage import Storage, integers
from quarkstream.room.models.blocks import Block
from quarkstream.room.models.keys import Keys
from quarkstream.room.models.model import Model

_ALGORITHMS = {
    "fp8": "fp8", "fbgemm_fp8": "fp8", "fp8_per_channel_per_token": "fp8", "fp8_pb_wo": "fp8", "mxfp8": "mxfp8",
    "mxfp4": "mxfp4", "nvfp4": "nvfp4", "w4a16_nvfp4": "nvfp4", "int8": "int8", "w8a8_int8": "int8", "eetq": "w8a16",
    "w4a16_awq": "w4a16", "int4_awq": "w4a16", "fp4": "mxfp4",
}  # fmt: skip
_SKIPPED = "modules_to_not_convert", "ignore", "exclude_modules", "ignored_layers", "llm_int8_skip_modules"
_FEED_FORWARD = {"feed-forward", "shared experts", "experts"}
# A module's name stands for a block if it names all of it, or its closing matrix.
_MODULES: tuple[tuple[str, set[str]], ...] = (
    (r"vision|visual|mtp|indexer", set()),
    (r"(lm_)?head$", {"output head"}),
    (r"shared_expert(s)?(\.(down_proj|w2))?$", {"shared experts"}),
    (r"experts(\.\d+)?(\.(down_proj|w2))?$", {"experts"}),
    (r"(attn|attention)$|o_proj$|out_proj$", {"attention"}),
    (r"q_(b_)?proj$|qkv(_proj|z)?$|in_proj$", {"opening"}),
    (r"(^|\.)(mlp|ffn|feed_forward|(block_sparse_)?moe)$", _FEED_FORWARD),
    (r"down(_proj|\)_proj)$", {"feed-forward"}),
    (r"(layers(\.\d+)?|mixer|^linear)$", {"attention", *_FEED_FORWARD}),
)
Places = set[tuple[int | None, str]]  # a layer, or None for all, and a role


def _places(names: Any, keys: Keys) -> Places:
    if not isinstance(names, list | tuple):
        keys.refuse(f"modules must be given as a list, not {names!r:.40}")
    places: Places = set()
    for name in names:
        text = re.sub(r"^re:|\\|(\.?\*|[.$])+$", "", str(name).lower())
        roles = next((roles for pattern, roles in _MODULES if re.search(pattern, text)), set())
        layer = re.search(r"layers\.(\d{1,6})", text)
        places |= {(layer and int(layer[1]), role) for role in roles}
    return places


def _inner(keys: Keys, name: str, table: Any) -> Keys:
    if not isinstance(table, dict):
        keys.refuse(f"{name} must be a table, not {table!r:.40}")
    return Keys(table, keys.family, f"{keys.source}: {name}")


def _by_name(keys: Keys, *names: str) -> Storage:
    name, value = keys.find(*names)
    if str(value).lower() not in _ALGORITHMS:
        keys.refuse(f"{name} {value!r:.40} is not modelled")
    return Storage.named(_ALGORITHMS[str(value).lower()])


def _of_group(group: Keys) -> Storage:
    weights = _inner(group, "weights", group.get("weights"))
    bits, size = weights.number("num_bits"), max(0, weights.number("group_size", default=0, least=-1))
    if weights.get("type") == "float" and bits in (4, 8):
        return Storage.named({(4, 16): "nvfp4", (4, 32): "mxfp4", (8, 32): "mxfp8"}.get((bits, size), f"fp{bits}"))
    return Storage.named("int8") if bits == 8 and group.get("input_activations") else integers(bits, size)


def _rules(given: Keys) -> list[tuple[Places, Storage]]:
    """Later rules win."""
    everything, method = _places(["linear"], given), given.get("quant_method")
    if listed := given.get("quantized_layers"):
        entries = _inner(given, "quantized_layers", listed).table.items()
        rules = [(_places([name], given), _by_name(_inner(given, name, x), "quant_algo")) for name, x in entries]
        return [(everything, Storage.named("fp8"))] * (method == "fp8") + rules
    if groups := given.get("config_groups"):
        each = [_inner(given, name, group) for name, group in _inner(given, "config_groups", groups).table.items()]
        return [(_places(group.get("targets") or ["linear"], given), _of_group(group)) for group in each]
    if method in ("awq", "gptq", "auto-round"):
        group = max(0, given.number("group_size", "q_group_size", default=128, least=-1))
        return [(everything, integers(given.number("bits", "w_bit"), group))]
    if method == "bitsandbytes":
        return [(everything, integers(4, 64) if given.flag("load_in_4bit") else integers(8, 0))]
    return [(everything, _by_name(given, "quant_method" if given.get("quant_algo") is None else "quant_algo"))]


def quantised(model: Model, keys: Keys) -> Model:
    if not (table := keys.get("quantization_config")):
        return model
    given = _inner(keys, "quantization_config", table)
    rules = _rules(given)
    if keys.get("expert_dtype") and not given.get("quantized_layers"):
        rules.append(({(None, "experts")}, _by_name(keys, "expert_dtype")))
    formats = {place: storage for places, storage in rules for place in places}
    names = () if given.get("quantized_layers") else _SKIPPED  # such a list is complete
    skipped = set().union(*(_places(given.get(name) or [], given) for name in names))

    def choose(layer: int, block: Block) -> Storage:
        places = (layer, block.role), (None, block.role)
        found = [formats[place] for place in places if place in formats]
        if not found or not skipped.isdisjoint(places):
            return block.weights
        if block.role == "attention" and not skipped.isdisjoint({(layer, "opening"), (None, "opening")}):
            share = block.matrices[-1].size() / block.size()
            return Storage(f"partly {found[0]}", share * found[0].bytes + (1 - share) * block.weights.bytes)
        return found[0]

    is_cache_narrow = given.get("kv_cache_scheme", "kv_cache_quant_algo") not in (None, "none")
    return replace(model.stored(choose), cache_type=Storage.named("fp8") if is_cache_narrow else None)
