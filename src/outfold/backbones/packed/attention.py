"""Attention over packed tokens. Below, `width` is the longest row's length and `size` the numbers in one head."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from outfold.backbones.packing import Packed

Bias = Callable[[Tensor], Tensor]  # From queries (rows, heads, size) to further scores (rows, heads, width).


def product_dtype(like: Tensor) -> torch.dtype:
    """The precision that matrix products run in at the moment."""
    kind = like.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else like.dtype


def additive(visible: Tensor, like: Tensor) -> Tensor:
    """A mask in the form that attention adds to its scores, made once for all layers."""
    dtype = product_dtype(like)
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min / 4)


def split_heads(batch: Packed, qkv: Tensor, heads: int) -> tuple[Tensor, ...]:
    """From (tokens, 3 * heads * size) to the queries, keys and values, each (rows, heads, width, size)."""
    return batch.pad(qkv.to(product_dtype(qkv))).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind()


def attend(batch: Packed, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Every token's mix of the values, as (tokens, heads * size)."""
    if query.is_cpu and query.dtype == torch.bfloat16:  # There the fused kernel's backward pass is 3 to 6 times slower.
        scores = (query * scale) @ key.mT  # (rows, heads, width, width)
        mixed = scores.add_(mask).softmax(-1) @ value  # (rows, heads, width, size)
    else:
        mixed = F.scaled_dot_product_attention(query, key, value, mask, scale=scale)
    return batch.unpad(mixed.transpose(1, 2).flatten(2))


def attend_from_one(
    qkv: nn.Linear, heads: int, scale: float, token: Tensor, padded: Tensor, mask: Tensor, bias: Bias | None = None
) -> Tensor:
    """What one `token` (rows, hidden) takes from its row's `padded` states (rows, width, hidden), at almost no cost.

    The key weights are folded into the one query, and the value weights are applied after mixing, so no weight ever
    meets the other tokens. The key's bias would raise all scores alike, and is left out.
    """
    to_query, to_key, to_value = qkv.weight.unflatten(0, (3, heads, -1)).unbind()  # (heads, size, hidden)
    query_bias, _, value_bias = (None, None, 0) if qkv.bias is None else qkv.bias.chunk(3)
    query = F.linear(token, to_query.flatten(0, 1), query_bias) * scale
    query = query.unflatten(1, (heads, -1))  # (rows, heads, size)
    folded = (query.transpose(0, 1) @ to_key).transpose(0, 1)  # (rows, heads, hidden)
    scores = (padded @ folded.mT).mT + mask[:, 0]  # (rows, heads, width)
    mixed = (scores + bias(query) if bias else scores).softmax(-1) @ padded  # (rows, heads, hidden)
    # In this order the gradient of `mixed` comes back in a layout that the products above take without a copy.
    values = mixed.transpose(0, 1) @ to_value.mT  # (heads, rows, size)
    return values.transpose(0, 1).flatten(1) + value_bias  # (rows, hidden)
