"""BERT, RoBERTa and ALBERT, whose layers are normalised after each residual."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from outfold.backbones.packed.attention import additive, attend, attend_from_one, product_dtype, split_heads
from outfold.backbones.packed.stack import Block, PackedStack
from outfold.backbones.packed.summaries import summaries_of
from outfold.backbones.packing import Packed


class BertBlock(Block):
    terms = 1  # In an attention score.
    projections = ("query", "key", "value")  # The library's names for the three parts of `qkv`.

    def __init__(self, layer: Any, heads: int, dropout: float) -> None:
        super().__init__(layer, heads, dropout)
        self.activation: Callable[[Tensor], Tensor]
        if hasattr(layer, "albert_layers"):
            albert = layer.albert_layers[0]
            self.out, self.attention_norm = albert.attention.dense, albert.attention.LayerNorm
            self.up, self.down, self.norm = albert.ffn, albert.ffn_output, albert.full_layer_layer_norm
            self.activation = albert.activation
        else:
            self.out, self.attention_norm = layer.attention.output.dense, layer.attention.output.LayerNorm
            self.up, self.down, self.norm = layer.intermediate.dense, layer.output.dense, layer.output.LayerNorm
            self.activation = layer.intermediate.intermediate_act_fn
        if type(self.activation).__name__ == "NewGELUActivation":  # The same function in one kernel, not eight.
            self.activation = nn.GELU(approximate="tanh")
        self.qkv = _fuse(*(getattr(_self_attention(layer), name) for name in self.projections))
        self.scale = (self.terms * self.qkv.out_features / (3 * heads)) ** -0.5

    def forward(self, batch: Packed, states: Tensor, shared: Any) -> Tensor:
        query, key, value = split_heads(batch, self.qkv(states), self.heads)
        return self.finish(states, attend(batch, query, key, value, shared, self.scale))

    def after_attention(self, states: Tensor, attended: Tensor) -> Tensor:
        states = self.attention_norm(states + self.drop(self.out(attended)))
        return self.norm(states + self.drop(self.down(self.activation(self.up(states)))))

    def summarise(self, batch: Packed, states: Tensor) -> Tensor:
        summaries = summaries_of(batch)
        padded = summaries.pad(states.to(product_dtype(states)))  # (summaries, width, hidden)
        token, mask = summaries.mean(padded), additive(summaries.visible, states)
        return self.finish(token, attend_from_one(self.qkv, self.heads, self.scale, token, padded, mask))

    def class_states(self, batch: Packed, states: Tensor, shared: Any, tokens: Tensor) -> Tensor:
        """This layer's output for the class tokens at `tokens`, and no others."""
        rows, mask = batch.seen_from(tokens, shared)
        padded = batch.pad(states.to(product_dtype(states))).index_select(0, rows)  # (class tokens, width, hidden)
        token = states.index_select(0, tokens)
        return self.finish(token, attend_from_one(self.qkv, self.heads, self.scale, token, padded, mask))

    def lend(self, layer: Any) -> None:
        for part, name in enumerate(self.projections):
            setattr(_self_attention(layer), name, _Third(self.qkv, part))


def _self_attention(layer: Any) -> nn.Module:
    return layer.albert_layers[0].attention if hasattr(layer, "albert_layers") else layer.attention.self


def _fuse(*parts: nn.Linear) -> nn.Linear:
    fused = nn.Linear(parts[0].in_features, sum(part.out_features for part in parts), device="meta")
    fused.weight = nn.Parameter(torch.cat([part.weight for part in parts]), requires_grad=False)
    fused.bias = nn.Parameter(torch.cat([part.bias for part in parts]), requires_grad=False)
    return fused


class _Third(nn.Module):
    """The query, key or value projection inside a fused one."""

    def __init__(self, fused: nn.Linear, part: int) -> None:
        super().__init__()
        self.fused, self.part = fused, part

    def forward(self, states: Tensor) -> Tensor:
        return F.linear(states, self.fused.weight.chunk(3)[self.part], self.fused.bias.chunk(3)[self.part])


class BertStack(PackedStack):
    block = BertBlock

    def class_states(self, batch: Packed, states: Tensor, tokens: Tensor) -> Tensor:
        """The last layer computes no other tokens."""
        if not self.blocks:
            return states.index_select(0, tokens)
        below = self.climb(batch, states, len(self.blocks) - 1)
        return self.blocks[-1].class_states(batch, below, self.shared(batch, states), tokens)

    def is_one_token(self, pooling: str) -> bool:
        return len(self.blocks) == 1 and pooling in ("query", "cls")


class AlbertStack(BertStack):
    def __init__(self, model: Any, start: int, stop: int, dropout: float) -> None:
        super().__init__(model, start, stop, dropout)
        if start == 0:
            self.embeddings.widen = model.encoder.embedding_hidden_mapping_in

    @staticmethod
    def layers_of(model: Any) -> nn.ModuleList:
        return model.encoder.albert_layer_groups

    def look_up(self, batch: Packed) -> Tensor:
        return self.embeddings.widen(super().look_up(batch)).float()
