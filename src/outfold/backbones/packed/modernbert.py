"""ModernBERT, whose layers are normalised first and have rotary positions. Most attend only to nearby tokens."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from outfold.backbones.packed.attention import additive, attend, attend_from_one, product_dtype, split_heads
from outfold.backbones.packed.stack import Block, PackedStack
from outfold.backbones.packed.summaries import summaries_of
from outfold.backbones.packing import Packed


class Rotary(NamedTuple):
    """What the layers with one kind of attention share."""

    mask: Tensor  # (rows, 1, 1 or width, width)
    cos: Tensor  # (rows, 1, width, size)
    sin: Tensor

    def rotate(self, vectors: Tensor) -> Tensor:
        first, second = vectors.chunk(2, -1)
        return (vectors * self.cos + torch.cat([-second, first], -1) * self.sin).to(vectors.dtype)


class ModernBlock(Block):
    def __init__(self, layer: Any, heads: int, dropout: float) -> None:
        super().__init__(layer, heads, dropout)
        self.kind = layer.attention_type
        self.attention_norm, self.qkv, self.out = layer.attn_norm, layer.attn.Wqkv, layer.attn.Wo
        self.norm, self.mlp = layer.mlp_norm, layer.mlp
        self.scale = (self.qkv.in_features / heads) ** -0.5

    def forward(self, batch: Packed, states: Tensor, shared: dict[str, Rotary]) -> Tensor:
        rotary = shared[self.kind]
        query, key, value = split_heads(batch, self.qkv(self.attention_norm(states)), self.heads)
        attended = attend(batch, rotary.rotate(query), rotary.rotate(key), value, rotary.mask, self.scale)
        return self.finish(states, attended)

    def after_attention(self, states: Tensor, attended: Tensor) -> Tensor:
        states = states + self.drop(self.out(attended))
        return states + self.drop(self.mlp(self.norm(states)))

    def summarise(self, batch: Packed, states: Tensor) -> Tensor:
        # A few tokens have states a hundred times the size of the rest, so each counts by the inverse of its size.
        shares = states.detach().norm(dim=-1, keepdim=True).clamp(min=1e-6).reciprocal()  # (tokens, 1)
        summaries = summaries_of(batch)
        token = summaries.mean(summaries.pad(states * shares)) / summaries.mean(summaries.pad(shares))
        padded = summaries.pad(self.attention_norm(states).to(product_dtype(states)))  # (summaries, width, hidden)
        query, mask = self.attention_norm(token), additive(summaries.visible, states)
        return self.finish(token, attend_from_one(self.qkv, self.heads, self.scale, query, padded, mask))


class ModernStack(PackedStack):
    block = ModernBlock
    probed_tokens = 80  # Past its window.
    cache_dtype = torch.float32  # Its states are not normalised, and some come near the largest float16.

    def __init__(self, model: Any, start: int, stop: int, dropout: float) -> None:
        super().__init__(model, start, stop, dropout)
        self.rotary, self.final_norm = model.rotary_emb, model.final_norm

    @staticmethod
    def layers_of(model: Any) -> nn.ModuleList:
        return model.layers

    def look_up(self, batch: Packed) -> Tensor:
        return self.embeddings(input_ids=batch.ids)

    def shared(self, batch: Packed, states: Tensor) -> dict[str, Rotary]:
        near = batch.distances.abs() <= self.config.local_attention // 2
        positions = batch.pad(batch.positions)  # (rows, width)
        return {
            kind: Rotary(
                additive(batch.visible & near if kind == "sliding_attention" else batch.visible, states),
                *(part[:, None] for part in self.rotary(states, positions, kind)),
            )
            for kind in {block.kind for block in self.blocks}
        }

    def normalise(self, states: Tensor) -> Tensor:
        return self.final_norm(states)
