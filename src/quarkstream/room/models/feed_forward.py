"""Reads the feed-forward part of one layer: dense, or a mixture of experts."""

from math import ceil

from quarkstream.room.models.blocks import Block, Experts, Matrix, feed_forward
from quarkstream.room.models.families import UNGATED
from quarkstream.room.models.keys import Keys

_WIDTH = "intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "dff", "block_ff_dim"
_DENSE_WIDTH = "intermediate_size_mlp", "dense_intermediate_size"
_EXPERT_WIDTH = "moe_intermediate_size", "expert_intermediate_size"
_COUNT = "num_local_experts", "n_routed_experts", "num_experts", "moe_num_experts"
_CHOSEN = (
    "num_experts_per_tok",
    "num_experts_per_token",
    "experts_per_token",
    "top_k_experts",
    "moe_k",
    "moe_topk",
    "moe_top_k",
)
_SHARED_COUNT = "n_shared_experts", "num_shared_experts", "moe_num_shared_experts", "num_shared_expert"
_SHARED_WIDTH = (
    "shared_expert_intermediate_size", "shared_intermediate_size", "moe_shared_expert_intermediate_size",
    "share_expert_dim",
)  # fmt: skip
_PERIOD = "decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval", "expert_layer_period"
_ROUTED = {"dense": False, "sparse": True, "moe": True, "hash_moe": True, 0: False, 1: True}


def _is_gated(keys: Keys) -> bool:
    return keys.family not in UNGATED


def read_dense(keys: Keys, layer: int, layers: int, hidden: int) -> Block:
    ratio = keys.factor("expansion_ratio", "intermediate_multiple_size", default=4)
    usual = None if _is_gated(keys) else round(ratio * hidden)
    width = keys.optional(*_DENSE_WIDTH) or keys.number(*_WIDTH, default=usual)
    if keys.family == "qwen":  # the first Qwen counts the gate in
        width //= 2
    factor, multiple = keys.factor("block_ffn_dim_multiplier", default=1), keys.number("block_multiple_of", default=1)
    if keys.flag("block_auto_adjust_ff_dim"):
        width = ceil(int(factor * int(2 * width / 3)) / multiple) * multiple
    if keys.flag("use_double_wide_mlp") and layer >= layers - keys.optional("num_kv_shared_layers"):
        width *= 2
    return feed_forward(hidden, width, _is_gated(keys))


def read_experts(keys: Keys, hidden: int) -> list[Block]:
    total, chosen, gated = keys.number(*_COUNT), keys.number(*_CHOSEN), _is_gated(keys)
    if chosen > total:
        keys.refuse(f"each token chooses {chosen} experts, but there are only {total}")
    width, latent = keys.number(*_EXPERT_WIDTH, *_WIDTH), keys.optional("moe_latent_size", "routed_expert_hidden_size")
    shared = keys.optional(*_SHARED_WIDTH) or keys.optional(*_SHARED_COUNT) * width
    routing = [Matrix(hidden, whole=total + latent), *[Matrix(latent, whole=hidden)] * bool(latent)]
    return [
        Block("router", tuple(routing)),
        *[feed_forward(hidden, shared, gated, "shared experts")] * bool(shared),
        Block("experts", experts=Experts(total, chosen, latent or hidden, width, gated)),
    ]


def _is_routed(keys: Keys, layer: int) -> bool:
    is_enabled = keys.flag("enable_moe_block", default=True)
    frequency = ("moe_layer_freq",) * isinstance(keys.get("moe_layer_freq"), list)
    listed, places = keys.of_layer(layer, _ROUTED, "mlp_layer_types", *frequency), keys.items("moe_layers")
    period = keys.number(*_PERIOD, *("moe_layer_freq",) * (not frequency), default=1)
    first = keys.optional("first_k_dense_replace", "moe_layer_start_index", "num_dense_layers")
    last, dense = keys.number("moe_layer_end_index", default=-1, least=-1), keys.items("mlp_only_layers") or []
    offset = keys.number("expert_layer_offset", default=period - 1 if keys.get(*_PERIOD) else 0, least=0)
    if keys.optional(*_COUNT) < 2 or not is_enabled:
        return False
    if listed is not None or places is not None:
        return layer in places if places is not None else listed
    return first <= layer <= (layer if last < 0 else last) and layer % period == offset and layer not in dense


def read_feed_forward(keys: Keys, layer: int, layers: int, hidden: int) -> list[Block]:
    if _is_routed(keys, layer):
        beside = [read_dense(keys, layer, layers, hidden)] if keys.flag("enable_moe_block") else []
        return [*(Block("shared experts", block.matrices) for block in beside), *read_experts(keys, hidden)]
    if keys.family == "granitemoehybrid":
        return [feed_forward(hidden, keys.number("shared_intermediate_size"))]
    return [read_dense(keys, layer, layers, hidden)]


def allow_unused(keys: Keys) -> None:
    """A file may give the sizes of a kind of feed-forward layer of which it has none."""
    keys.get(*_WIDTH, *_DENSE_WIDTH, *_EXPERT_WIDTH, *_CHOSEN, *_SHARED_COUNT, "num_hash_layers", "use_double_wide_mlp")
