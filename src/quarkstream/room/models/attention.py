"""Reads the attention of one layer: grouped, windowed, latent, sparse or compressed."""

from quarkstream.room.models.blocks import Block, Lookup, Matrix, attention, closing
from quarkstream.room.models.keys import Keys

HEADS = "num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads"
_COMPRESSED = {"sliding_attention": 0, "compressed_sparse_attention": 4, "heavily_compressed_attention": 128}
_SWITCHES = {0: False, 1: True}


def window_of(keys: Keys, layer: int, kind: str | None) -> int:
    """The tokens that a layer keeps, or 0 for all. `kind` is what a list of layer types says of it."""
    window = keys.optional("sliding_window", "sliding_window_size", "attention_chunk_size", "window_size")
    full_layers, is_used = keys.optional("max_window_layers"), keys.flag("use_sliding_window", default=True)
    letters = isinstance(keys.get("sliding_window_pattern"), str)
    period = 0 if letters else keys.optional("sliding_window_pattern", "global_attn_every_n_layers")
    if not is_used or kind not in (None, "window"):
        return 0
    if kind:
        return window
    if letters:
        pattern = keys.get("sliding_window_pattern") or "L"
        return window * (pattern[layer % len(pattern)] == "L")
    return window * ((layer + 1) % period > 0 if period else layer >= full_layers)


def _kv_heads(keys: Keys, heads: int) -> int:
    one = keys.flag("multi_query") > keys.flag("new_decoder_architecture")
    groups = keys.optional("multi_query_group_num") * keys.flag("multi_query_attention")
    given = keys.number("num_key_value_heads", "num_kv_heads", "kv_n_heads", "n_head_kv", default=groups or heads)
    kind = keys.get("attn_type") or "multihead_attention"
    if kind not in ("multihead_attention", "multiquery_attention", "grouped_query_attention"):
        keys.refuse(f"attn_type {kind!r:.40} is not modelled")
    return 1 if one or kind == "multiquery_attention" else given


def _block_index(keys: Keys, layer: int, hidden: int, kind: str | None) -> tuple[Matrix, Lookup, int] | None:
    """MiniMax-M3 scores blocks of keys with small heads, and attends to the best."""
    heads, size = (
        keys.optional("index_n_heads", "sparse_num_index_heads"),
        keys.optional("index_head_dim", "sparse_index_dim"),
    )
    blocks = keys.optional("index_topk_blocks", "sparse_topk_blocks") + keys.optional(
        "index_local_blocks", "sparse_local_block"
    )
    top = (blocks + keys.optional("sparse_init_block")) * keys.optional("index_block_size", "sparse_block_size")
    listed = keys.of_layer(layer, _SWITCHES, "sparse_attention_freq")
    keys.get("sparse_score_type", "sparse_disable_index_value")
    if not (keys.flag("use_sparse_attention", default=True) and top and (listed or kind == "sparse")):
        return None
    return Matrix(hidden, heads * size, size), Lookup(heads, 1, size, size), top


def _grouped(keys: Keys, layer: int, layers: int, hidden: int, kind: str | None) -> Block:
    window, one_projection = window_of(keys, layer, kind), keys.flag("attention_k_eq_v")
    windowed = {name[4:]: keys.get(name) for name in keys.table if name.startswith("swa_") and "rope" not in name}
    whole = {"head_dim": keys.get("global_head_dim"), "num_key_value_heads": keys.get("num_global_key_value_heads")}
    whole["num_key_value_heads"] = whole["num_key_value_heads"] if one_projection else None
    if keys.get("per_layer_config") is None:
        keys = keys.overlaid({name: x for name, x in (windowed if window else whole).items() if x is not None})
    heads = keys.number(*HEADS)
    kv_heads = _kv_heads(keys, heads)
    if keys.family == "mimo_v2_flash" and window and not windowed:
        kv_heads *= 2
    if heads % kv_heads:
        keys.refuse(f"{heads} attention heads cannot share {kv_heads} key-value heads evenly")
    size = keys.number("head_dim", "kv_channels", "attention_head_dim", default=max(1, hidden // heads))
    value = keys.number("v_head_dim", default=size)
    gate = heads * value * keys.flag("attn_output_gate", "attention_output_gate")
    gate += heads * keys.flag("use_head_wise_attn_gate")
    is_borrowed = layer >= layers - keys.optional("num_kv_shared_layers")
    index = _block_index(keys, layer, hidden, kind) if "minimax_m3" in keys.family else None
    lookup = Lookup(
        heads, kv_heads, size + value, size + value, window, index[2] if index else 0, is_borrowed=is_borrowed
    )
    block = attention(hidden, lookup, value, gate, one_projection and not window)
    return Block(block.role, (index[0], *block.matrices), (index[1], lookup)) if index else block


def _index(keys: Keys, hidden: int, query_rank: int, stride: int = 1) -> tuple[list[Matrix], Lookup]:
    """DeepSeek's indexer, which chooses the entries that a query meets."""
    heads, size = keys.number("index_n_heads"), keys.number("index_head_dim")
    matrices = [Matrix(hidden, whole=heads + size * (4 if stride > 1 else 1)), Matrix(query_rank, whole=heads * size)]
    return matrices, Lookup(heads, 1, size, size, stride=stride)


def _has_index(keys: Keys, layer: int) -> bool:
    period, offset = (
        keys.number("index_topk_freq", default=1),
        keys.number("index_skip_topk_offset", default=2, least=0),
    )
    meanings = {"full": True, "shared": False, "F": True, "S": False}
    listed = keys.of_layer(layer, meanings, "indexer_types", "index_topk_pattern")
    return max(layer - offset + 1, 0) % period == 0 if listed is None else listed


def _latent(keys: Keys, layer: int, hidden: int, kind: str | None) -> Block:
    heads, query_rank, rank = keys.number(*HEADS), keys.optional("q_lora_rank"), keys.number("kv_lora_rank")
    plain, rotary = keys.number("qk_nope_head_dim"), keys.number("qk_rope_head_dim", least=0)
    value, top = keys.number("v_head_dim"), keys.optional("index_topk")
    keys.get("num_key_value_heads", "head_dim", "qk_head_dim", "q_head_dim", "mla_use_nope")  # these follow
    queries, gate = heads * (plain + rotary), heads * value * keys.flag("mla_use_output_gate")
    matrices = [Matrix(hidden, gate + (0 if query_rank else queries), query_rank + rank + rotary)]
    matrices += [Matrix(query_rank, queries)] * bool(query_rank) + [Matrix(rank, heads * (plain + value))]
    window, expanded = window_of(keys, layer, kind), 0 if top else plain + rotary + value
    lookups = [Lookup(heads, 1, 2 * rank + rotary, rank + rotary, window, top, expanded=expanded)]
    if top and _has_index(keys, layer):
        index_matrices, index = _index(keys, hidden, query_rank or hidden)
        matrices, lookups = [*matrices, *index_matrices], [index, *lookups]
    return Block("attention", (*matrices, closing(heads * value, hidden)), tuple(lookups))


def _compressed(keys: Keys, layer: int, hidden: int) -> Block:
    """DeepSeek-V4 keeps a window of single vectors, and one more for every 4 or 128 tokens before it."""
    heads, size, query_rank = keys.number(*HEADS), keys.number("head_dim"), keys.number("q_lora_rank")
    groups, rank, top = keys.number("o_groups"), keys.number("o_lora_rank"), keys.number("index_topk")
    if keys.number("num_key_value_heads", default=1) > 1:
        keys.refuse("compressed attention with num_key_value_heads over 1 is not modelled")
    if keys.get("compress_rates") not in (None, {name: ratio for name, ratio in _COMPRESSED.items() if ratio}):
        keys.refuse("compress_rates other than 4 and 128 are not modelled")
    keys.get("qk_rope_head_dim", "index_n_heads", "index_head_dim")
    stride = keys.of_layer(layer, _COMPRESSED | {0: 0, 4: 4, 128: 128}, "compress_ratios", "layer_types")
    if stride is None:
        keys.refuse("lacks compress_ratios, which says how each layer is compressed")
    is_sparse = stride == 4  # its entries overlap, which doubles the compressor
    matrices = [Matrix(hidden, whole=query_rank + size + bool(stride) * 2 * size * (1 + is_sparse))]
    matrices += [Matrix(query_rank, heads * size), Matrix(heads * size // groups, groups * rank)]
    lookups = [Lookup(heads, 1, 2 * size, size, keys.number("sliding_window"))]
    lookups += [Lookup(heads, 1, 2 * size, size, top=top * is_sparse, stride=stride)] * bool(stride)
    if is_sparse:
        index_matrices, index = _index(keys, hidden, query_rank, stride)
        matrices, lookups = [*matrices, *index_matrices], [index, *lookups]
    return Block("attention", (*matrices, closing(groups * rank, hidden)), tuple(lookups))


def read_attention(keys: Keys, layer: int, layers: int, hidden: int, kind: str | None) -> Block:
    if keys.get("use_bidirectional_attention") not in (None, False, "vision"):
        keys.refuse("use_bidirectional_attention makes an encoder, and only decoder-only models are modelled")
    if keys.optional("o_lora_rank"):
        return _compressed(keys, layer, hidden)
    return (
        _latent(keys, layer, hidden, kind)
        if keys.optional("kv_lora_rank")
        else _grouped(keys, layer, layers, hidden, kind)
    )
