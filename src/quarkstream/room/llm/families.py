"""What a config.json leaves out because its `model_type` implies it."""

from typing import Any

from quarkstream.errors import InputError

# Their feed-forward layers have two matrices, and no gate.
UNGATED = (
    "apertus", "arcee", "biogpt", "bloom", "codegen", "falcon", "gpt2", "gpt_bigcode", "gpt_neo", "gpt_neox", "gptj",
    "mpt", "nemotron", "opt", "persimmon", "phi", "starcoder2",
)  # fmt: skip
_TIED = (
    "biogpt", "bloom", "cohere", "cohere2", "ernie4_5", "ernie4_5_moe", "falcon", "gemma", "gemma2", "gemma3", "gpt2",
    "gpt_bigcode", "gpt_neo", "mpt", "opt", "smollm3", "starcoder2", "vaultgemma",
)  # fmt: skip
_GEMMA = {"head_dim": 256, "num_attention_heads": 8, "num_key_value_heads": 4, "sliding_window": 4096}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "gemma": {"head_dim": 256},
    "gemma2": _GEMMA | {"sliding_window_pattern": 2},
    "gemma3": _GEMMA | {"sliding_window_pattern": 6, "vocab_size": 262208},
    "llama4": {"sliding_window_pattern": 4, "n_shared_experts": 1},
    **{family: {"use_sliding_window": False} for family in ("qwen2", "qwen2_moe", "qwen3", "qwen3_moe")},
}
_LANGUAGE_MODEL = ("text_config", "llm_config", "language_config")  # of one that also sees images
_PARTS = ("attn_config", "ffn_config")
_OTHER_KINDS = (
    "attn_type_list", "block_types", "conv_L_cache", "hybrid_override", "index_topk", "linear_attn", "linear_conv",
    "mamba", "ssm_", "state_size",
)  # fmt: skip
_OTHER_LAYERS = ("git", "jetmoe", "longcat_flash")  # their configs look like those of plain decoders
_ATTENTION = ("full_attention", "sliding_attention", "chunked_attention")


def spelled_out(table: dict[str, Any], source: str) -> tuple[str, dict[str, Any]]:
    """The family, and one flat table with its defaults. Models that are no plain decoders are refused."""
    for key in (*_LANGUAGE_MODEL, *_PARTS):
        if isinstance(inner := table.get(key), dict):
            table = table | inner if key in _LANGUAGE_MODEL else inner | table
    family = str(table.get("model_type", "model")).removesuffix("_text")
    if table.get("is_encoder_decoder") or "type_vocab_size" in table or "bert" in family:
        raise InputError(f"{source}: {family} has an encoder, and only decoder-only transformers are modelled")
    if family in _OTHER_LAYERS:
        raise InputError(f"{source}: the layers of {family} are not modelled")
    unknown = [key for key in table if key.startswith(_OTHER_KINDS)]
    if isinstance(kinds := table.get("layer_types"), list):
        unknown += [f"the layer type {kind!r:.40}" for kind in kinds if kind not in _ATTENTION]
    if unknown:
        raise InputError(f"{source}: {unknown[0]} belongs to recurrent or sparse attention, which is not modelled")
    return family, {"tie_word_embeddings": family in _TIED} | _DEFAULTS.get(family, {}) | table
