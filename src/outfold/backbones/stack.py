"""A range of a backbone's layers as one module."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

from outfold.backbones.blocks import BertBlock, DebertaBlock, ModernBlock, Relative, additive
from outfold.backbones.packing import Packed


class Stack(nn.Module):
    """Layers `start` to `stop`. Its input is `embed(batch)`: cached states if `start` > 0, else embeddings."""

    block: Any
    cache_dtype = torch.float16

    def __init__(self, model: Any, start: int, stop: int, dropout: float, copied: bool) -> None:
        super().__init__()
        self.config, self.start, self.stop = model.config, start, stop
        self.width: int = model.config.hidden_size
        layers = self.layers_of(model)[start:stop]
        # Training works on copies, and one deepcopy keeps ALBERT's layers tied to each other.
        layers = copy.deepcopy(layers) if copied else layers
        heads = model.config.num_attention_heads
        distinct = {layer: self.block(layer, heads, dropout) for layer in dict.fromkeys(layers)}
        self.blocks = nn.ModuleList(distinct[layer] for layer in layers)
        self.embeddings: Any = copy.deepcopy(model.embeddings).requires_grad_(False) if start == 0 else None
        self.conv: nn.Module | None = None  # DeBERTa-v2 has one beside its first layer.
        self.take(model)

    def layers_of(self, model: Any) -> list[nn.Module]:
        return list(model.encoder.layer)

    def take(self, model: Any) -> None:
        """Keep the other parts of `model` that this family needs."""

    def embed(self, batch: Packed) -> Tensor:
        states = batch.cached_states()
        return self.look_up(batch) if states is None else states

    def look_up(self, batch: Packed) -> Tensor:
        # RoBERTa numbers its positions from the one after its padding id.
        positions = batch.positions + getattr(self.embeddings, "padding_idx", -1) + 1
        ids, types = batch.ids[None], batch.types[None]
        return self.embeddings(input_ids=ids, token_type_ids=types, position_ids=positions[None])[0]

    def shared(self, batch: Packed, states: Tensor) -> Any:
        """What all layers need to know about a batch."""
        return additive(batch.visible, states)

    def forward(self, batch: Packed, states: Tensor) -> Tensor:
        shared = self.shared(batch, states)
        for number in range(len(self.blocks)):
            states = self.layer(number, batch, states, shared)
        return states

    def layer(self, number: int, batch: Packed, states: Tensor, shared: Any) -> Tensor:
        return self.blocks[number](batch, states, shared)

    def for_cache(self, batch: Packed) -> Tensor:
        """Rounded as the cache is after every layer, so that going on from a cached layer changes nothing."""
        states = self.embed(batch)
        shared = self.shared(batch, states)
        for number in range(len(self.blocks)):
            states = self.layer(number, batch, states.float(), shared).to(self.cache_dtype)
        return states

    def normalise(self, states: Tensor) -> Tensor:
        """The step between the last layer and a head, which cached states must not have had."""
        return states

    def summarise(self, batch: Packed, states: Tensor) -> Tensor:
        """One state a row: the mean token's."""
        return batch.mean(batch.pad(self.normalise(self(batch, states))))

    def class_states(self, batch: Packed, states: Tensor, tokens: Tensor) -> Tensor:
        """The output for the class tokens at `tokens`. Where it can, the last layer computes no others."""
        last: Any = self.blocks[-1] if self.blocks else None
        if not isinstance(last, BertBlock) or (self.conv is not None and len(self.blocks) == 1):
            return self.normalise(self(batch, states)).index_select(0, tokens)
        shared = self.shared(batch, states)
        return last.class_states(batch, self.below_last(batch, states, shared), shared, tokens)

    def below_last(self, batch: Packed, states: Tensor, shared: Any) -> Tensor:
        for number in range(len(self.blocks) - 1):
            states = self.layer(number, batch, states, shared)
        return states

    def depths(self) -> dict[nn.Parameter, int]:
        """How many layers lie above each parameter."""
        depths = dict.fromkeys(self.parameters(), len(self.blocks))
        for below, block in enumerate(self.blocks):
            depths.update(dict.fromkeys(block.parameters(), len(self.blocks) - 1 - below))
        return depths

    def train(self, mode: bool = True) -> "Stack":
        super().train(mode)
        if self.embeddings is not None:
            self.embeddings.eval()  # Dropout is the member's setting, not the checkpoint's.
        return self


class BertStack(Stack):
    block = BertBlock

    def summarise(self, batch: Packed, states: Tensor) -> Tensor:
        """The last layer computes only the token that is pooled."""
        mask = self.shared(batch, states)
        last: Any = self.blocks[-1]
        padded = batch.pad(self.below_last(batch, states, mask))
        return last.summarise(padded, batch.mean(padded), mask)


class AlbertStack(BertStack):
    def layers_of(self, model: Any) -> list[nn.Module]:
        return [model.encoder.albert_layer_groups[0].albert_layers[0]] * model.config.num_hidden_layers

    def take(self, model: Any) -> None:
        if self.start == 0:
            self.embeddings.widen = copy.deepcopy(model.encoder.embedding_hidden_mapping_in).requires_grad_(False)

    def look_up(self, batch: Packed) -> Tensor:
        return self.embeddings.widen(super().look_up(batch)).float()


class DebertaStack(Stack):
    block = DebertaBlock

    def take(self, model: Any) -> None:
        self.relative = nn.Buffer(model.encoder.get_rel_embedding().detach().clone(), persistent=False)
        self.conv = copy.deepcopy(model.encoder.conv) if self.start == 0 else None

    def shared(self, batch: Packed, states: Tensor) -> Relative:
        span, buckets = len(self.relative) // 2, getattr(self.config, "position_buckets", -1)
        farthest = max(self.config.max_relative_positions, 0) or self.config.max_position_embeddings
        distances = torch.arange(1 - batch.width, batch.width)
        if buckets > 0:
            distances = make_log_bucket_position(distances, buckets, farthest).long()
        rows = (distances + span).clamp(0, 2 * span - 1)
        low, high = int(rows[0]), int(rows[-1])
        index = batch.tensor((rows - low).numpy())[batch.distances + batch.width - 1]
        return Relative(additive(batch.visible, states), self.relative[low : high + 1], index)

    def layer(self, number: int, batch: Packed, states: Tensor, shared: Any) -> Tensor:
        after = super().layer(number, batch, states, shared)
        if number == 0 and self.conv is not None:
            return batch.unpad(self.conv(batch.pad(states), batch.pad(after), batch.real.long()))
        return after


class ModernStack(Stack):
    block = ModernBlock
    cache_dtype = torch.float32  # Its states are not normalised, and some come near the largest float16.

    def layers_of(self, model: Any) -> list[nn.Module]:
        return list(model.layers)

    def take(self, model: Any) -> None:
        self.rotary = copy.deepcopy(model.rotary_emb)
        self.final_norm = copy.deepcopy(model.final_norm).requires_grad_(False)

    def look_up(self, batch: Packed) -> Tensor:
        return self.embeddings(input_ids=batch.ids)

    def shared(self, batch: Packed, states: Tensor) -> dict[str, tuple[Tensor, ...]]:
        near = batch.distances.abs() <= self.config.sliding_window
        positions = batch.pad(batch.positions)
        return {
            kind: (
                additive(batch.visible & near if kind == "sliding_attention" else batch.visible, states),
                *(part[:, None] for part in self.rotary(states, positions, kind)),
            )
            for kind in set(self.config.layer_types)
        }

    def normalise(self, states: Tensor) -> Tensor:
        return self.final_norm(states)


class WholeStack(Stack):
    """Any other architecture, through its own forward pass on padded batches."""

    def __init__(self, model: Any, start: int, stop: int, dropout: float, copied: bool) -> None:
        nn.Module.__init__(self)
        self.config, self.start, self.stop, self.width = model.config, start, stop, model.config.hidden_size
        self.model = copy.deepcopy(model)
        self.embeddings = self.model.get_input_embeddings().requires_grad_(False)
        self.blocks = nn.ModuleList()
        for module in self.model.modules():
            if isinstance(module, nn.Dropout):
                module.p = dropout

    def look_up(self, batch: Packed) -> Tensor:
        return self.embeddings(batch.ids)

    def forward(self, batch: Packed, states: Tensor) -> Tensor:
        inputs = {"inputs_embeds": batch.pad(states), "attention_mask": batch.real.long()}
        if getattr(self.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = batch.pad(batch.types)
        return batch.unpad(self.model(**inputs).last_hidden_state)

    def for_cache(self, batch: Packed) -> Tensor:
        return self(batch, self.embed(batch)).float()


def stack_class(config: Any) -> type[Stack]:
    kind = config.model_type
    if kind in ("bert", "roberta", "xlm-roberta", "camembert"):
        return BertStack
    if kind == "albert" and config.num_hidden_groups == config.inner_group_num == 1:
        return AlbertStack
    if kind == "deberta-v2" and _is_published_deberta(config):
        return DebertaStack
    return ModernStack if kind == "modernbert" else WholeStack


def _is_published_deberta(config: Any) -> bool:
    """Every released v2 and v3 checkpoint has this kind of attention."""
    both_terms = set(config.pos_att_type or ()) == {"c2p", "p2c"}
    return config.relative_attention and getattr(config, "share_att_key", False) and both_terms
