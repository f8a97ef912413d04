"""What a config.json leaves out because its `model_type` implies it."""

from typing import Any

from quarkstream.errors import InputError
from quarkstream.room.models.keys import Keys

# Their feed-forward layers have two matrices, and no gate.
UNGATED = (
    "apertus", "apertus1p5", "arcee", "biogpt", "bloom", "codegen", "ctrl", "falcon", "gpt-sw3", "gpt2", "gpt_bigcode",
    "gpt_neo", "gpt_neox", "gpt_neox_japanese", "gptj", "jais2", "mpt", "nanochat", "nemotron", "nemotron_h",
    "openai-gpt", "opt", "persimmon", "phi", "starcoder2", "xglm",
)  # fmt: skip
LEARNED_POSITIONS = ("biogpt", "gpt-sw3", "gpt2", "gpt_bigcode", "gpt_neo", "openai-gpt", "opt")
WITHOUT_FEED_FORWARD = ("falcon_mamba", "mamba", "mamba2")
_TIED = (
    "biogpt", "bloom", "cohere", "cohere2", "cohere2_moe", "ctrl", "ernie4_5", "ernie4_5_moe", "falcon", "falcon_mamba",
    "gemma", "gemma2", "gemma3", "gemma4", "gemma4_unified", "gpt-sw3", "gpt2", "gpt_bigcode", "gpt_neo",
    "gpt_neox_japanese", "granite_swa", "lfm2", "lfm2_moe", "mamba", "minicpm3", "mpt", "openai-gpt", "opt", "smollm3",
    "starcoder2", "vaultgemma", "xglm", "youtu",
)  # fmt: skip
_GEMMA = {"head_dim": 256, "num_attention_heads": 8, "num_key_value_heads": 4, "sliding_window": 4096}
_GEMMA4 = _GEMMA | {"sliding_window": 512, "sliding_window_pattern": 6, "global_head_dim": 512}
_QWEN_NEXT = {"attn_output_gate": True, "full_attention_interval": 4}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "cohere2": {"sliding_window_pattern": 4},
    "gemma": {"head_dim": 256},
    "gemma2": _GEMMA | {"sliding_window_pattern": 2},
    "gemma3": _GEMMA | {"sliding_window_pattern": 6, "vocab_size": 262208},
    "gemma4": _GEMMA4 | {"enable_moe_block": False, "hidden_size_per_layer_input": 256},
    "gemma4_unified": _GEMMA4,
    "gpt_oss": {"sliding_window_pattern": 2},
    "llama4": {"sliding_window_pattern": 4, "n_shared_experts": 1, "attention_chunk_size": 8192},
    "olmo3": {"sliding_window_pattern": 4},
    "vaultgemma": {"sliding_window_pattern": 2},
    **{family: {"attn_output_gate": True} for family in ("afmoe", "beam", "minicpm5_moe")},
    **dict.fromkeys(("qwen3_next", "qwen3_5", "qwen3_5_moe"), _QWEN_NEXT),
    **{family: {"use_sliding_window": False} for family in ("qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "smollm3")},
}
_LANGUAGE_MODEL = ("text_config", "llm_config", "language_config")  # of one that also sees images
_FROM_OUTSIDE = ("tie_word_embeddings", "quantization_config", "vocab_size", "model_type")
_PARTS = {"attn_config": "", "ffn_config": "", "linear_attn_config": "linear_", "sparse_attention_config": ""}
# Their configs look like those of plain decoders.
_OTHER_LAYERS = ("git", "hy_v4", "jetmoe", "longcat_flash")


def spelled_out(table: dict[str, Any], source: str) -> Keys:
    """One flat table, with its family's defaults. Models that are no decoders are refused."""
    for key in _LANGUAGE_MODEL:
        if isinstance(inner := table.get(key), dict):
            table = {name: table[name] for name in _FROM_OUTSIDE if name in table} | inner
    for key, prefix in _PARTS.items():
        if isinstance(inner := table.get(key), dict):
            table = {prefix + name: value for name, value in inner.items()} | table | {key: None}
    family = str(table.get("model_type") or "model").removesuffix("_text")
    keys = Keys({"tie_word_embeddings": family in _TIED} | _DEFAULTS.get(family, {}) | table, family, source)
    keys.get("model_type", *_DEFAULTS.get(family, ()))
    if (
        keys.flag("is_encoder_decoder")
        or keys.flag("add_cross_attention")
        or keys.get("type_vocab_size")
        or "bert" in family
    ):
        raise InputError(f"{source}: {family:.40} has an encoder, and only decoder-only models are modelled")
    if family in _OTHER_LAYERS:
        raise InputError(f"{source}: the layers of model_type {family} are not modelled")
    return keys
