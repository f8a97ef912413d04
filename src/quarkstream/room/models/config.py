"""Reads a Hugging Face config.json. A key that may change the shapes is understood, or refused by name."""

import json
import os
from math import ceil
from pathlib import Path
from typing import Any

from quarkstream.errors import InputError
from quarkstream.room.models.attention import HEADS, read_attention
from quarkstream.room.models.blocks import Block, Matrix, feed_forward
from quarkstream.room.models.families import LEARNED_POSITIONS, WITHOUT_FEED_FORWARD, spelled_out
from quarkstream.room.models.feed_forward import allow_unused, read_dense, read_experts, read_feed_forward
from quarkstream.room.models.keys import Keys
from quarkstream.room.models.model import Model, output_head
from quarkstream.room.models.quantisation import quantised
from quarkstream.room.models.recurrent import read_recurrent, short_convolution

MAX_FILE_BYTES = 2**24
MOST_LAYERS = 4096
_KINDS = {
    **dict.fromkeys(("full_attention", "attention", "global", "*"), "full"),
    **dict.fromkeys(("sliding_attention", "chunked_attention", "local"), "window"),
    **dict.fromkeys(("indexed_attention", "deepseek_sparse_attention", "minimax_m3_sparse"), "sparse"),
    **dict.fromkeys(("linear_attention", "mamba", "M"), "recurrent"),
    "conv": "convolution",
}
_ALONE = _KINDS | {"moe": "experts", "E": "experts", "mlp": "dense", "-": "dense"}  # Nemotron-H's layers have one block
_PATTERNS = "hybrid_override_pattern", "layers_block_type"


def _kind(keys: Keys, layer: int) -> str | None:
    """The kind of a layer's mixing of tokens, or None for attention as the other keys say."""
    if keys.optional("o_lora_rank"):
        return None
    told = [
        keys.of_layer(layer, _KINDS, "layer_types", "attention_layers"),
        keys.of_layer(layer, {0: "full", 1: "window"}, "hybrid_layer_pattern"),
        keys.of_layer(layer, {0: "recurrent", 1: "full"}, "attn_type_list"),
    ]
    keys.get("attention_types" if keys.get("attention_layers") else "attention_layers", "linear_kda_layers")
    for name, first, other in (
        ("linear_full_attn_layers", 1, "recurrent"),
        ("attn_layer_indices", 0, "recurrent"),
        ("full_attn_idxs", 0, "convolution"),
    ):
        if (places := keys.items(name)) is not None:
            told.append("full" if layer + first in places else other)
    if period := keys.optional("full_attention_interval", "attn_layer_period"):
        offset = keys.number("attn_layer_offset", default=period - 1, least=0)
        told.append("full" if layer % period == offset else "recurrent")
    return next(filter(None, told), "recurrent" if keys.family in (*WITHOUT_FEED_FORWARD, "bamba") else None)


def _mixer(keys: Keys, layer: int, layers: int, hidden: int, kind: str | None) -> Block:
    if kind == "convolution":
        return short_convolution(keys, hidden)
    return read_recurrent(keys, hidden) if kind == "recurrent" else read_attention(keys, layer, layers, hidden, kind)


def _searched_layer(keys: Keys, layer: int, layers: int, hidden: int, given: list[Any]) -> list[Block]:
    """The `block_configs` of Nemotron's architecture search, which shrinks or drops each block."""
    entry = given[layer] if layer < len(given) and isinstance(given[layer], dict) else {}
    if not all(isinstance(entry.get(part), dict) for part in ("attention", "ffn")):
        keys.refuse("block_configs must give the attention and the ffn of each layer")
    blocks = []
    for part in ("attention", "ffn"):
        own = Keys(entry[part], keys.family, f"{keys.source}: block_configs")
        group, factor = own.optional("n_heads_in_group"), own.factor("ffn_mult", default=4)
        is_dropped, is_linear = own.flag("no_op"), own.flag("replace_with_linear")
        own.get("use_prefill_window_in_sink_attention")
        window = {"sliding_window": own.optional("window_length")}
        own.require_understood()
        if is_dropped or is_linear:
            blocks += [Block("other", (Matrix(hidden, whole=hidden),))] * is_linear
        elif part == "ffn":
            blocks.append(feed_forward(hidden, ceil(int(2 * factor * hidden / 3) / 256) * 256))
        else:
            shared = keys.overlaid({"num_key_value_heads": keys.number(*HEADS) // (group or 1)} | window)
            blocks.append(read_attention(shared, layer, layers, hidden, None))
    return blocks


def _layer(keys: Keys, layer: int, layers: int, hidden: int) -> list[Block]:
    if given := keys.items("block_configs"):
        return _searched_layer(keys, layer, layers, hidden, given)
    if keys.family == "nemotron_h":
        kind = keys.of_layer(layer, _ALONE, *_PATTERNS) or keys.refuse(f"lacks {_PATTERNS[0]}")
        if kind in ("experts", "dense"):
            return read_experts(keys, hidden) if kind == "experts" else [read_dense(keys, layer, layers, hidden)]
        return [_mixer(keys, layer, layers, hidden, kind)]
    blocks = [_mixer(keys, layer, layers, hidden, _kind(keys, layer))]
    if keys.family == "falcon_h1":  # its two mixers work side by side
        blocks.append(read_recurrent(keys, hidden))
    if keys.family not in WITHOUT_FEED_FORWARD:
        blocks += read_feed_forward(keys, layer, layers, hidden)
    if width := keys.optional("hidden_size_per_layer_input"):  # Gemma 4 gates in an embedding of the layer's own
        blocks.append(Block("other", (Matrix(hidden, whole=2 * width), Matrix(width, whole=hidden))))
    if streams := keys.optional("hc_mult"):  # each block reads and writes a mixture of residual streams
        blocks += [Block("other", (Matrix(streams * hidden, whole=streams * (streams + 2)),))] * 2
    return blocks


def _layer_keys(keys: Keys, layer: int) -> Keys:
    given = keys.get("per_layer_config") or {}
    if not isinstance(given, dict) or not all(isinstance(changes, dict) for changes in given.values()):
        keys.refuse("per_layer_config must give a table of keys for each layer that differs")
    changes: dict[str, Any] = next(
        (changes for name, changes in given.items() if name.lstrip("0") == str(layer).lstrip("0")), {}
    )
    return keys.overlaid(changes) if changes else keys


def model_from_config(table: Any, source: str = "config") -> Model:
    if not isinstance(table, dict):
        raise InputError(f"{source}: a config.json holds one JSON object")
    keys = spelled_out(table, source)
    pattern = keys.get(*_PATTERNS) if keys.family == "nemotron_h" else None
    listed = len(pattern) if isinstance(pattern, list | str) and pattern else None
    count = keys.number("num_hidden_layers", "n_layer", "n_layers", "num_layers", default=listed)
    if count > MOST_LAYERS:
        keys.refuse(f"a model has at most {MOST_LAYERS:,} layers, not {count:,}")
    hidden = keys.number("hidden_size", "n_embd", "d_model", "n_embed")
    vocabulary = keys.number("padded_vocab_size", "vocab_size")
    views = [_layer_keys(keys, layer) for layer in range(count)]
    layers = tuple(tuple(_layer(view, layer, count, hidden)) for layer, view in enumerate(views))
    if keys.number("word_embed_proj_dim", "embedding_size", default=hidden) != hidden:
        keys.refuse(
            f"{keys.find('word_embed_proj_dim', 'embedding_size')[0]} other than the hidden size is not modelled"
        )
    tables = (not keys.flag("tie_word_embeddings", "tie_embedding")) * vocabulary * hidden
    tables += keys.optional("vocab_size_per_layer_input") * count * keys.optional("hidden_size_per_layer_input")
    if keys.family in LEARNED_POSITIONS:
        tables += keys.optional("n_positions", "max_position_embeddings") * hidden
    model = quantised(Model(keys.family, hidden, layers, output_head(hidden, vocabulary), tables), keys)
    allow_unused(keys)
    if not model.lookups:
        keys.get(*HEADS, "num_key_value_heads")
    if keys.family.startswith("lfm2"):
        keys.get("conv_L_cache", "block_dim", "conv_dim", "conv_dim_out", "num_heads")  # the widths repeat hidden_size
    keys.get("hc_sinkhorn_iters", "attn_res_block_size")  # these mix residual streams with vectors alone
    for view in dict.fromkeys([keys, *views]):
        view.require_understood()
    return model


def _read_json(file: Path) -> Any:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{file}: too large for a config.json")
    try:
        return json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: not JSON: {error}") from None


def read_model(path: Model | str | os.PathLike[str]) -> Model:
    """The model of a config.json, or of the folder that holds one. NVIDIA's hf_quant_config.json may lie beside it."""
    if isinstance(path, Model):
        return path
    file = Path(path, "config.json") if os.path.isdir(path) else Path(path)
    table, beside = _read_json(file), file.with_name(file.name.removesuffix("config.json") + "hf_quant_config.json")
    if isinstance(table, dict) and "quantization_config" not in table and beside.is_file():
        given = _read_json(beside)
        table["quantization_config"] = given.get("quantization", given) if isinstance(given, dict) else given
    return model_from_config(table, str(file))
