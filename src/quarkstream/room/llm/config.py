"""Reads a Hugging Face config.json."""

import json
import os
from pathlib import Path
from typing import Any

from quarkstream.errors import InputError
from quarkstream.room.llm.families import UNGATED, spelled_out
from quarkstream.room.llm.model import Experts, Latent, Model

MAX_FILE_BYTES = 2**24


class _Config:
    def __init__(self, table: dict[str, Any], source: str) -> None:
        self.table, self.source = table, source

    def number(self, *names: str, default: int | None = None, least: int = 1) -> int:
        """The first of `names` that is set: model families spell the same size differently."""
        for name in names:
            if (value := self.table.get(name)) is not None:
                if type(value) not in (int, float) or not least <= value < 2**31 or value % 1:
                    raise InputError(f"{self.source}: {name} must be a whole number from {least}, not {value!r:.40}")
                return int(value)
        if default is None:
            raise InputError(f"{self.source}: lacks {names[0]}, which a decoder-only transformer's config.json gives")
        return default

    def optional(self, *names: str) -> int:
        return self.number(*names, default=0, least=0)

    def items(self, name: str) -> list[Any]:
        return value if isinstance(value := self.table.get(name), list) else []


def _ffn_width(config: _Config, family: str, hidden: int) -> int:
    """Of a dense layer."""
    usual = 4 * hidden if family in UNGATED else None
    names = "intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"
    width = config.optional("intermediate_size_mlp") or config.number(*names, default=usual)
    return width // 2 if family == "qwen" else width  # the first Qwen counts the gate in


def _experts(config: _Config, layers: int, ffn: int) -> Experts | None:
    count = config.optional("num_local_experts", "n_routed_experts", "num_experts", "moe_num_experts")
    if count < 2:
        return None
    chosen = config.number("num_experts_per_tok", "experts_per_token", "moe_k", "moe_topk", "moe_top_k")
    if chosen > count:
        raise InputError(f"{config.source}: each token chooses {chosen} experts, but there are only {count}")
    width = config.number("moe_intermediate_size", "intermediate_size", default=ffn)
    shared = config.optional("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
    names = "decoder_sparse_step", "moe_layer_freq", "interleave_moe_layer_step", "moe_layer_interval"
    period = config.number(*names, default=1)
    dense = config.optional("first_k_dense_replace", "moe_layer_start_index") + len(config.items("mlp_only_layers"))
    shared_width = config.optional("shared_expert_intermediate_size", "shared_intermediate_size") or shared * width
    return Experts(count, chosen, width, max(0, layers - dense) // period, shared_width)


def _windows(config: _Config, layers: int) -> tuple[int, int]:
    window = config.optional("sliding_window", "attention_chunk_size")
    if not window or not config.table.get("use_sliding_window", True):
        return 0, 0
    if kinds := config.items("layer_types"):
        return window, min(layers, sum(kind != "full_attention" for kind in kinds))
    period = config.optional("sliding_window_pattern")
    return window, max(0, layers - (layers // period if period else config.optional("max_window_layers")))


def model_from_config(table: Any, source: str = "config") -> Model:
    if not isinstance(table, dict):
        raise InputError(f"{source}: a config.json holds one JSON object")
    family, table = spelled_out(table, source)
    config = _Config(table, source)
    layers = config.number("num_hidden_layers", "n_layer", "n_layers", "num_layers")
    hidden = config.number("hidden_size", "n_embd", "d_model", "n_embed")
    heads = config.number("num_attention_heads", "n_head", "n_heads", "num_heads")
    one_key_head = table.get("multi_query") and not table.get("new_decoder_architecture")
    groups = ("multi_query_group_num",) if table.get("multi_query_attention") else ()
    kv_heads = config.number("num_key_value_heads", "num_kv_heads", "kv_n_heads", *groups, default=heads)
    kv_heads = 1 if one_key_head else kv_heads
    if heads % kv_heads:
        raise InputError(f"{source}: {heads} attention heads cannot share {kv_heads} key-value heads evenly")
    ffn, latent = _ffn_width(config, family, hidden), None
    if rank := config.optional("kv_lora_rank"):
        sizes = config.number("qk_rope_head_dim"), config.number("v_head_dim")
        latent, head_size = Latent(config.optional("q_lora_rank"), rank, *sizes), config.number("qk_nope_head_dim")
    else:
        head_size = config.number("head_dim", "kv_channels", default=max(1, hidden // heads))
    vocabulary, tied = config.number("vocab_size", "padded_vocab_size"), bool(table["tie_word_embeddings"])
    return Model(
        *(family, layers, hidden, ffn, heads, kv_heads, head_size, vocabulary, family not in UNGATED, tied),
        *(_experts(config, layers, ffn), latent, *_windows(config, layers)),
    )


def read_model(path: str | os.PathLike[str]) -> Model:
    """The model of a config.json, or of the folder that holds one."""
    file = Path(path, "config.json") if os.path.isdir(path) else Path(path)
    if file.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{file}: too large for a config.json")
    try:
        table = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: not JSON: {error}") from None
    return model_from_config(table, str(file))
