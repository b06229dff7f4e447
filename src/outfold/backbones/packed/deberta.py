"""DeBERTa-v2 and v3: BERT's layer, with two more terms in each score for the distance between the tokens."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from outfold.backbones.packed.attention import additive, attend, attend_from_one, product_dtype, split_heads
from outfold.backbones.packed.bert import BertBlock, BertStack
from outfold.backbones.packing import Packed
from outfold.backbones.stack import Stack
from outfold.backbones.weights import make_trainable


class Relative(NamedTuple):
    """The relative positions, cut down to the distances that occur in a batch."""

    mask: Tensor  # (rows, 1, 1 or width, width)
    embeddings: Tensor  # (distances, hidden)
    places: Tensor  # (rows or 1, 1, width, width): the distance from each query to each key


class DebertaBlock(BertBlock):
    terms = 3
    projections = ("query_proj", "key_proj", "value_proj")

    def _positions(self, embeddings: Tensor, scale: float) -> tuple[Tensor, ...]:
        """The query and the key of each distance, as (heads, distances, size)."""
        two = 2 * self.qkv.out_features // 3
        projected = F.linear(embeddings, self.qkv.weight[:two], self.qkv.bias[:two]) * scale
        return projected.unflatten(-1, (2, self.heads, -1)).permute(1, 2, 0, 3).unbind()

    def forward(self, batch: Packed, states: Tensor, shared: Relative) -> Tensor:
        query, key, value = split_heads(batch, self.qkv(states), self.heads)
        position_query, position_key = self._positions(shared.embeddings, self.scale)
        index = shared.places.expand(batch.rows, self.heads, -1, -1)
        # The two position terms enter attention as its additive mask.
        bias = _by_distance(query, position_key).gather(3, index)  # (rows, heads, width, width)
        bias += _by_distance(key, position_query).gather(3, index.mT).mT
        bias += shared.mask
        return self.finish(states, attend(batch, query, key, value, bias, self.scale))

    def class_states(self, batch: Packed, states: Tensor, shared: Relative, tokens: Tensor) -> Tensor:
        # Every class token stands at position 0, so all have the first token's distances, none of them positive.
        position_query, position_key = self._positions(shared.embeddings[: len(shared.embeddings) // 2 + 1], 1)
        index = shared.places[:, 0, 0]  # (rows or 1, width)
        padded = batch.pad(states.to(product_dtype(states)))  # (rows, width, hidden)
        to_key, key_bias = (part.unflatten(0, (3, self.heads, -1))[1] for part in (self.qkv.weight, self.qkv.bias))
        asked = position_query[:, index] * self.scale  # (heads, rows or 1, width, size)
        if batch.branched:
            keys = batch.pad(F.linear(states, to_key.flatten(0, 1))).unflatten(-1, (self.heads, -1))
            by_key = (asked.permute(1, 2, 0, 3) * keys).sum(-1).mT  # (rows, heads, width)
        else:  # All rows have the same positions, so the key weights fold into those.
            by_key = torch.einsum("bjd,hjd->bhj", padded, asked[:, 0] @ to_key)  # (rows, heads, width)
        by_key = by_key + torch.einsum("hbje,he->bhj", asked, key_bias)
        rows, mask = batch.seen_from(tokens, shared.mask)
        index = index.expand(batch.rows, -1)[rows, None].expand(-1, self.heads, -1)  # (class tokens, heads, width)

        def bias(query: Tensor) -> Tensor:
            by_query = torch.einsum("bhe,hre->bhr", query, position_key)  # (class tokens, heads, distances)
            return by_query.gather(2, index) + by_key.index_select(0, rows)

        token, padded = states.index_select(0, tokens), padded.index_select(0, rows)
        return self.finish(token, attend_from_one(self.qkv, self.heads, self.scale, token, padded, mask, bias))


def _by_distance(tokens: Tensor, positions: Tensor) -> Tensor:
    """From (rows, heads, width, size) and (heads, distances, size) to scores (rows, heads, width, distances)."""
    scores = tokens.transpose(0, 1).flatten(1, 2) @ positions.mT  # All rows at once, or each would copy the positions.
    return scores.unflatten(1, (len(tokens), -1)).transpose(0, 1)


class DebertaStack(BertStack):
    block = DebertaBlock
    probed_tokens = 144  # Past the distances that it keeps exact.

    def __init__(self, model: Any, start: int, stop: int, dropout: float) -> None:
        super().__init__(model, start, stop, dropout)
        self.relative = nn.Buffer(model.encoder.get_rel_embedding().detach(), persistent=False)
        self.conv: nn.Module | None = model.encoder.conv if start == 0 else None  # v2 has one beside its first layer.

    def unfreeze(self) -> None:
        super().unfreeze()
        if self.conv is not None:
            make_trainable(self.conv)

    def shared(self, batch: Packed, states: Tensor) -> Relative:
        # Importing it takes a second, which other families need not pay.
        from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

        span, buckets = len(self.relative) // 2, getattr(self.config, "position_buckets", -1)
        farthest = max(self.config.max_relative_positions, 0) or self.config.max_position_embeddings
        distances = torch.arange(1 - batch.width, batch.width)
        if buckets > 0:
            distances = make_log_bucket_position(distances, buckets, farthest).long()
        rows = (distances + span).clamp(0, 2 * span - 1)  # Of the table of embeddings.
        low, high = int(rows[0]), int(rows[-1])
        index = batch.tensor((rows - low).numpy())[batch.distances + batch.width - 1]
        return Relative(additive(batch.visible, states), self.relative[low : high + 1], index)

    def layer(self, number: int, batch: Packed, states: Tensor, shared: Relative) -> Tensor:
        after = super().layer(number, batch, states, shared)
        if number == 0 and self.conv is not None:
            return batch.unpad(self.conv(batch.pad(states), batch.pad(after), batch.real.long()))
        return after

    def class_states(self, batch: Packed, states: Tensor, tokens: Tensor) -> Tensor:
        if self.conv is not None and len(self.blocks) == 1:  # The convolution needs the class token's neighbours.
            return Stack.class_states(self, batch, states, tokens)
        return super().class_states(batch, states, tokens)
