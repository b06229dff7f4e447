"""Transformer layers that run a checkpoint's own weights on packed tokens."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from outfold.backbones.packing import Packed

Bias = Callable[[Tensor], Tensor]


def split_heads(batch: Packed, qkv: Tensor, heads: int) -> tuple[Tensor, ...]:
    return batch.pad(qkv).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind()


def attend(batch: Packed, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    if query.is_cpu and query.dtype == torch.bfloat16:  # There the fused kernel's backward pass is 3 to 6 times slower.
        scores = (query * (scale or query.shape[-1] ** -0.5)) @ key.mT  # (rows, heads, width, width)
        mixed = scores.add_(mask).softmax(-1) @ value
    else:
        mixed = F.scaled_dot_product_attention(query, key, value, mask, scale=scale)
    return batch.unpad(mixed.transpose(1, 2).flatten(2))


def additive(visible: Tensor, like: Tensor) -> Tensor:
    """A mask in the form attention adds to its scores, made once for all layers."""
    kind = like.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else like.dtype
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min / 4)


def _fuse(*parts: nn.Linear) -> nn.Linear:
    fused = nn.Linear(parts[0].in_features, sum(part.out_features for part in parts), device="meta")
    fused.weight = nn.Parameter(torch.cat([part.weight for part in parts]))
    fused.bias = nn.Parameter(torch.cat([part.bias for part in parts]))
    return fused


class BertBlock(nn.Module):
    """The layer of BERT, RoBERTa and ALBERT: normalised after each residual."""

    compiled = False
    terms = 1  # In an attention score.

    def __init__(self, layer: Any, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.drop = heads, nn.Dropout(dropout)
        self.activation: Callable[[Tensor], Tensor]
        if hasattr(layer, "ffn"):  # ALBERT's names
            attention = layer.attention
            self.out, self.attention_norm = attention.dense, attention.LayerNorm
            self.up, self.down, self.norm = layer.ffn, layer.ffn_output, layer.full_layer_layer_norm
            self.activation = layer.activation
        else:
            attention = layer.attention.self
            self.out, self.attention_norm = layer.attention.output.dense, layer.attention.output.LayerNorm
            self.up, self.down, self.norm = layer.intermediate.dense, layer.output.dense, layer.output.LayerNorm
            self.activation = layer.intermediate.intermediate_act_fn
        if type(self.activation).__name__ == "NewGELUActivation":  # The same function in one kernel, not eight.
            self.activation = nn.GELU(approximate="tanh")
        suffix = "_proj" if hasattr(attention, "query_proj") else ""
        self.qkv = _fuse(*(getattr(attention, name + suffix) for name in ("query", "key", "value")))
        self.scale = (self.terms * self.qkv.out_features / (3 * heads)) ** -0.5

    def forward(self, batch: Packed, states: Tensor, shared: Any) -> Tensor:
        query, key, value = split_heads(batch, self.qkv(states), self.heads)
        return self.finish(states, attend(batch, query, key, value, shared, None))

    def finish(self, states: Tensor, attended: Tensor) -> Tensor:
        return (_compiled_finish() if self.compiled and self.training else BertBlock._finish)(self, states, attended)

    def _finish(self, states: Tensor, attended: Tensor) -> Tensor:
        states = self.attention_norm(states + self.drop(self.out(attended)))
        return self.norm(states + self.drop(self.down(self.activation(self.up(states)))))

    def summarise(self, padded: Tensor, token: Tensor, mask: Tensor, bias: Bias | None = None) -> Tensor:
        """This layer's output for one token a row, at almost no cost. `bias` gives further scores for a query.

        The key weights are folded into that one query and the value weights are applied after mixing,
        so no matrix product touches the other tokens.
        """
        to_query, to_key, to_value = self.qkv.weight.unflatten(0, (3, self.heads, -1)).unbind()
        query_bias, _, value_bias = self.qkv.bias.unflatten(0, (3, self.heads, -1)).unbind()
        query = (torch.einsum("bd,hed->bhe", token, to_query) + query_bias) * self.scale
        scores = torch.einsum("bhe,hed->bhd", query, to_key) @ padded.mT + mask[:, 0]
        mixed = (scores + bias(query) if bias else scores).softmax(-1) @ padded
        return self.finish(token, (torch.einsum("bhd,hed->bhe", mixed, to_value) + value_bias).flatten(1))

    def class_states(self, batch: Packed, states: Tensor, shared: Any, tokens: Tensor) -> Tensor:
        """This layer's output for the class tokens at `tokens`, and no others."""
        rows, mask = batch.seen_from(tokens, shared)
        return self.summarise(batch.pad(states).index_select(0, rows), states.index_select(0, tokens), mask)


@cache
def _compiled_finish() -> Callable[[BertBlock, Tensor, Tensor], Tensor]:
    """One graph serves every layer and every number of tokens."""
    return torch.compile(BertBlock._finish, dynamic=True)


@dataclass
class Relative:
    """DeBERTa's relative positions, cut down to the distances that occur in a batch."""

    mask: Tensor
    embeddings: Tensor
    index: Tensor


class DebertaBlock(BertBlock):
    """DeBERTa's two position terms enter fused attention as its additive mask."""

    terms = 3

    def _positions(self, embeddings: Tensor, scale: float) -> tuple[Tensor, ...]:
        """The query and the key of each distance, as (heads, distances, head width)."""
        two = 2 * self.qkv.out_features // 3
        projected = F.linear(embeddings, self.qkv.weight[:two], self.qkv.bias[:two]) * scale
        return projected.unflatten(-1, (2, self.heads, -1)).permute(1, 2, 0, 3).unbind()

    def forward(self, batch: Packed, states: Tensor, shared: Any) -> Tensor:
        query, key, value = split_heads(batch, self.qkv(states), self.heads)
        position_query, position_key = self._positions(shared.embeddings, self.scale)
        index = shared.index.expand(batch.rows, self.heads, -1, -1)
        bias = (query @ position_key.mT).gather(3, index)
        bias += (position_query @ key.mT).gather(2, index)
        bias += shared.mask
        return self.finish(states, attend(batch, query, key, value, bias, self.scale))

    def class_states(self, batch: Packed, states: Tensor, shared: Any, tokens: Tensor) -> Tensor:
        # Every class token stands at position 0, so all have the first token's distances, none of them positive.
        position_query, position_key = self._positions(shared.embeddings[: len(shared.embeddings) // 2 + 1], 1)
        index, padded = shared.index[:, 0, 0], batch.pad(states)
        to_key, key_bias = (part.unflatten(0, (3, self.heads, -1))[1] for part in (self.qkv.weight, self.qkv.bias))
        asked = position_query[:, index] * self.scale
        if batch.branched:
            keys = batch.pad(F.linear(states, to_key.flatten(0, 1))).unflatten(-1, (self.heads, -1))
            by_key = (asked.permute(1, 2, 0, 3) * keys).sum(-1).mT
        else:  # All rows have the same positions, so the key weights fold into those.
            by_key = torch.einsum("bjd,hjd->bhj", padded, asked[:, 0] @ to_key)
        by_key = by_key + torch.einsum("hbje,he->bhj", asked, key_bias)
        rows, mask = batch.seen_from(tokens, shared.mask)
        index = index.expand(batch.rows, -1)[rows, None].expand(-1, self.heads, -1)

        def bias(query: Tensor) -> Tensor:
            return torch.einsum("bhe,hre->bhr", query, position_key).gather(2, index) + by_key.index_select(0, rows)

        return self.summarise(padded.index_select(0, rows), states.index_select(0, tokens), mask, bias)


class ModernBlock(nn.Module):
    """ModernBERT's layer: normalised first, with rotary positions and a mask for its kind of attention."""

    def __init__(self, layer: Any, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.drop, self.kind = heads, nn.Dropout(dropout), layer.attention_type
        self.attention_norm, self.qkv, self.out = layer.attn_norm, layer.attn.Wqkv, layer.attn.Wo
        self.norm, self.mlp = layer.mlp_norm, layer.mlp

    def forward(self, batch: Packed, states: Tensor, shared: Any) -> Tensor:
        mask, cos, sin = shared[self.kind]
        query, key, value = split_heads(batch, self.qkv(self.attention_norm(states)), self.heads)

        def rotate(x: Tensor) -> Tensor:
            first, second = x.chunk(2, -1)
            return (x * cos + torch.cat([-second, first], -1) * sin).to(x.dtype)

        states = states + self.drop(self.out(attend(batch, rotate(query), rotate(key), value, mask, None)))
        return states + self.drop(self.mlp(self.norm(states)))
