"""Reads a layer that keeps a state of fixed size in place of a cache."""

from math import ceil

from quarkstream.room.models.attention import HEADS
from quarkstream.room.models.blocks import Block, Matrix, State, closing
from quarkstream.room.models.keys import Keys


def _block(hidden: int, opening: list[Matrix], inner: int, state: State) -> Block:
    return Block("attention", (*opening, closing(inner, hidden)), state=state)


def _gated_delta(keys: Keys, hidden: int) -> Block:
    heads, size = keys.number("linear_num_value_heads"), keys.number("linear_key_head_dim")
    queries, values = keys.number("linear_num_key_heads") * size, heads * keys.number("linear_value_head_dim")
    state = State(size * values, (2 * queries + values) * (keys.number("linear_conv_kernel_dim", default=4) - 1))
    return _block(hidden, [Matrix(hidden, 2 * (queries + values + heads))], values, state)


def _kimi_delta(keys: Keys, hidden: int) -> Block:
    """Its gates pass through one head's width."""
    heads, size = keys.number("linear_num_heads"), keys.number("linear_head_dim")
    taps = keys.number("linear_conv_kernel_dim", "linear_short_conv_kernel_size", default=4)
    inner, full_gates = heads * size, int(keys.flag("linear_use_full_rank_gate"))
    opening = [Matrix(hidden, (3 + full_gates) * inner + heads, (2 - full_gates) * size)]
    opening += [Matrix(size, inner)] * (2 - full_gates)
    return _block(hidden, opening, inner, State(size * inner, 3 * inner * (taps - 1)))


def _lightning(keys: Keys, hidden: int) -> Block:
    heads = keys.number(*HEADS)
    size = keys.number("head_dim", default=max(1, hidden // heads))
    keys.get("block_size")  # of its kernel
    return _block(hidden, [Matrix(hidden, 4 * heads * size)], heads * size, State(heads * size**2))


def _mamba(keys: Keys, hidden: int) -> Block:
    size, taps = (
        keys.number("mamba_d_state", "ssm_state_size", "state_size"),
        keys.number("mamba_d_conv", "conv_kernel"),
    )
    inner = keys.optional("mamba_d_ssm") or round(hidden * keys.factor("mamba_expand", "expand", default=2))
    is_given = keys.get("mamba_dt_rank", "time_step_rank") not in (None, "auto")
    keys.get("mamba_expand", "mamba_d_head", "d_inner")
    own = ("num_heads", "head_dim") if keys.family == "mamba2" else ("mamba_n_heads", "mamba_head_dim")
    if not (heads := keys.optional("mamba_num_heads", own[0])):
        rank = keys.number("mamba_dt_rank", "time_step_rank") if is_given else ceil(hidden / 16)
        opening = [Matrix(hidden, 2 * inner), closing(inner, rank + 2 * size), Matrix(rank + size, inner)]
        return _block(hidden, opening, inner, State(inner * size, inner * (taps - 1)))
    inner = heads * keys.optional(own[1]) or inner
    mixed = inner + 2 * size * keys.number("mamba_n_groups", "n_groups", default=1)
    return _block(hidden, [Matrix(hidden, inner + mixed + heads)], inner, State(inner * size, mixed * (taps - 1)))


def short_convolution(keys: Keys, hidden: int) -> Block:
    return _block(hidden, [Matrix(hidden, 3 * hidden)], hidden, State(0, hidden * keys.number("conv_L_cache")))


def read_recurrent(keys: Keys, hidden: int) -> Block:
    if keys.get("linear_num_value_heads"):
        return _gated_delta(keys, hidden)
    if keys.get("linear_num_heads"):
        return _kimi_delta(keys, hidden)
    if keys.family in ("minimax", "minimax_m1", "minimax_text_01"):
        return _lightning(keys, hidden)
    return _mamba(keys, hidden)
