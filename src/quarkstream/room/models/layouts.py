"""The ways to cut a model's layers over chips."""

from math import isqrt

from quarkstream.errors import InputError
from quarkstream.room.models.model import Model

_MOST_TRIED = 64  # tensor-parallel chips, unless more are asked for


def divisors(count: int) -> list[int]:
    small = [factor for factor in range(1, isqrt(count) + 1) if count % factor == 0]
    return sorted({*small, *(count // factor for factor in small)})


def cuts(model: Model, chips: int, tensor: int | None = None, expert: int | None = None) -> list[tuple[int, int]]:
    """Pairs of tensor and expert parallelism. Those that are not given are powers of two, or take all chips."""
    if any(count is not None and count < 1 for count in (chips, tensor, expert)):
        raise InputError("the numbers of chips must be positive")
    if (expert or 1) > 1 and not model.experts:
        raise InputError(f"expert parallelism needs a mixture of experts, and {model.name} is dense")
    if (tensor or 1) > model.heads:
        raise InputError(f"{model.heads} attention heads cannot be shared out among {tensor} chips")
    usual = [count for count in divisors(chips) if count.bit_count() == 1 or count in (chips, model.experts)]
    tensors = [tensor] if tensor else [count for count in usual if count <= min(model.heads, _MOST_TRIED)]
    experts = [expert] if expert else usual if model.experts else [1]
    pairs = [(t, e) for t in tensors for e in experts if chips % t == chips % e == 0 and (e == 1 or e % t == 0)]
    if not pairs:
        raise InputError(
            f"tensor parallelism ({tensor or 1}) must divide expert parallelism ({expert or 1}), if there is any, "
            f"and both must divide the {chips} chips"
        )
    return pairs
