"""The keys of a config.json, and which of them have been understood."""

import re
from typing import Any, NoReturn

from quarkstream.errors import InputError

# These change no matrix and no cache. Gains and biases are not counted, and images and draft layers are not run.
_HARMLESS = re.compile(
    r"""^_|architectures|auto_map|version|dtype|fp(16|32)|float(16|32)|bf16|precision|^seed$|label|problem_type
    |token_ids?$|token_index|_tokens?_id|placeholder|ignore_index|tokenizer|(bos|eos|pad|unk|mask)_index
    |_eps|eps$|epsilon|drop|bias|norm(_(?!rank)|$)|layer_?norm|rmsnorm|_ln$|^init|_init|initializer|_std(_dev)?$|^qk_ln$
    |(?<!qk_)rope|rotary|alibi|position_embedding_type|max_position|^n_(ctx|positions)$|length(_penalty)?$|max_seq_len
    |scal(e|ing|ar)|multipliers?$|_(alpha|beta)(_factor)?$|softcap|soft_cap|clip|limit|lower_bound|temperature
    |act(ivation)?(_function|_func|_fn|_type)?$|^afn$|activation_situ|swiglu|output_gate_type|safe_gate
    |loss|jitter|scoring_func|score_func|topk_method|topk_group|grouped_topk|^n_group$|expert_group|normalize|seq_aux
    |^output_|^return_|^use_cache$|cache_implementation|^use_flash|_kernels$|mambapy|associative_scan|_implementation$
    |pretraining_tp|^ep_size$|checkpointing|(?<!attention_)chunk_size|logits_to_keep|_overlap$|^summary_|^reorder_
    |time_step_(min|max|floor)|^linear_(a_log|dt|allow)|parallel_(attn|residual|block)|slow_but_exact|^skip_
    |mtp|nextn|vision|visual|image|video|audio|^img_|projector|^mm_|language_model_only|reward_heads
    |beam|_penalty$|do_sample|early_stopping|ngram_size$|^top_[kp]$|typical_p|return_sequences|suppress_tokens
    |bad_words|task_specific|torchscript|^is_decoder$|tie_encoder_decoder|remove_invalid|^prefix$|softmax
    |attn_impl|uses_sequence_id|dim_model_base|embedding_fraction|learned_pos_emb|selection_fn|^verbose$""",
    re.VERBOSE,
)
_OF_SHAPES = re.compile(
    r"size|dim|head|layer|block|expert|rank|window|att(n|ention)|mlp|ffn|moe|kv|gat(e|ing)|glu|tie|shar|embed|conv"
    r"|ssm|mamba|state|sparse|loop|recurr|hybrid|pattern|prefix_lm|quant|causal|factor|ratio"
)
_SWITCHED_OFF = re.compile(r"gated|glu|tie|causal")  # other switches add something only when they are on
_WORDS = {"true": True, "false": False, "1": True, "0": False}


class Keys:
    """Where several `names` are given, the first that is set counts: families spell the same size differently."""

    def __init__(self, table: dict[str, Any], family: str, source: str, read: set[str] | None = None) -> None:
        self.table, self.family, self.source, self.read = table, family, source, set() if read is None else read

    def overlaid(self, changes: dict[str, Any]) -> "Keys":
        return Keys(self.table | changes, self.family, self.source, self.read)

    def refuse(self, reason: str) -> NoReturn:
        raise InputError(f"{self.source}: {reason}")

    def find(self, *names: str) -> tuple[str, Any]:
        self.read.update(names)
        return next(((name, self.table[name]) for name in names if self.table.get(name) is not None), (names[0], None))

    def get(self, *names: str) -> Any:
        return self.find(*names)[1]

    def number(self, *names: str, default: int | None = None, least: int = 1) -> int:
        name, value = self.find(*names)
        if value is None and default is None:
            self.refuse(f"lacks {name}, which the config.json of such a decoder gives")
        if value is None:
            return default or 0
        value = int(value) if isinstance(value, str) and re.fullmatch("[0-9]{1,12}", value) else value
        if type(value) not in (int, float) or not least <= value < 2**31 or value % 1:
            self.refuse(f"{name} must be a whole number from {least}, not {value!r:.40}")
        return int(value)

    def optional(self, *names: str) -> int:
        return self.number(*names, default=0, least=0)

    def factor(self, *names: str, default: float) -> float:
        name, value = self.find(*names)
        if value is not None and not (type(value) in (int, float) and 0 < value < 1e4):
            self.refuse(f"{name} must be a positive number, not {value!r:.40}")
        return value or default

    def flag(self, *names: str, default: bool = False) -> bool:
        name, value = self.find(*names)
        if value is not None and str(value).lower() not in _WORDS:
            self.refuse(f"{name} must be true or false, not {value!r:.40}")
        return default if value is None else _WORDS[str(value).lower()]

    def items(self, *names: str) -> list[Any] | None:
        name, value = self.find(*names)
        if value is not None and not isinstance(value, list):
            self.refuse(f"{name} must be a list, not {value!r:.40}")
        return value

    def of_layer(self, layer: int, meanings: dict[Any, Any], *names: str) -> Any:
        """What a list, or a string of letters, says of one layer. None without it."""
        name, value = self.find(*names)
        if value is None:
            return None
        if not isinstance(value, list | str) or len(value) <= layer:
            self.refuse(f"{name} must have an entry for each layer")
        if not isinstance(value[layer], str | int) or value[layer] not in meanings:
            self.refuse(f"{name} has the layer type {value[layer]!r:.40}, which is not modelled")
        return meanings[value[layer]]

    def require_understood(self) -> None:
        for key, value in self.table.items():
            if (
                key in self.read
                or _HARMLESS.search(key)
                or (not value and (value is not False or not _SWITCHED_OFF.search(key)))
            ):
                continue
            if _OF_SHAPES.search(key) or type(value) in (int, list, dict):
                self.refuse(
                    f"the key {key!r:.60} = {value!r:.40} may change the shapes, and is not modelled for "
                    f"{self.family:.40}. If it does not, take it out of a copy of the file"
                )
