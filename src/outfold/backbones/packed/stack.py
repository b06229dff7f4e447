"""What the packed families have in common."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from outfold.backbones.packed.attention import additive
from outfold.backbones.packing import Packed
from outfold.backbones.stack import Stack
from outfold.backbones.weights import make_trainable


class Block(nn.Module):
    """One layer, made of the parts of the library's layer. Its parameters' names are those of the stored weights."""

    compiled = False
    qkv: nn.Linear

    def __init__(self, layer: Any, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.drop = heads, nn.Dropout(dropout)

    def forward(self, batch: Packed, states: Tensor, shared: Any) -> Tensor:
        """From (tokens, hidden) to (tokens, hidden). `shared` is what the stack's `shared` made of the batch."""
        raise NotImplementedError

    def summarise(self, batch: Packed, states: Tensor) -> Tensor:
        """The output for the mean token of each row, or of each branch. It has no position, and attends by content."""
        raise NotImplementedError

    def after_attention(self, states: Tensor, attended: Tensor) -> Tensor:
        """The rest of the layer, in which each token is on its own."""
        raise NotImplementedError

    def finish(self, states: Tensor, attended: Tensor) -> Tensor:
        function = type(self).after_attention
        return (_compile(function) if self.compiled and self.training else function)(self, states, attended)

    def lend(self, layer: Any) -> None:
        """Make the library's `layer` use the weights that this block did not take over as they were."""


@cache
def _compile(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """One graph serves every layer and every number of tokens."""
    return torch.compile(function, dynamic=True)


class PackedStack(Stack):
    """Takes over the parts of `model`, which must be a twin that nothing else uses."""

    block: type[Block]
    cache_dtype = torch.float16
    probed_tokens = 16  # Enough to compare it with the library, unless far tokens are treated differently.

    def __init__(self, model: Any, start: int, stop: int, dropout: float) -> None:
        super().__init__(model.config, start, stop)
        layers, heads = list(self.layers_of(model))[start:stop], model.config.num_attention_heads
        distinct = {layer: self.block(layer, heads, dropout) for layer in dict.fromkeys(layers)}  # ALBERT has one.
        self.blocks: Any = nn.ModuleList(distinct[layer] for layer in layers)
        self.embeddings = model.embeddings if start == 0 else None

    @staticmethod
    def layers_of(model: Any) -> nn.ModuleList:
        return model.encoder.layer

    def layers(self) -> Sequence[nn.Module]:
        return list(self.blocks)

    def unfreeze(self) -> None:
        make_trainable(self.blocks)

    def compile_layers(self) -> None:
        for block in self.blocks:
            block.compiled = True

    def look_up(self, batch: Packed) -> Tensor:
        # RoBERTa numbers its positions from the one after its padding id.
        positions = batch.positions + getattr(self.embeddings, "padding_idx", -1) + 1
        ids, types = batch.ids[None], batch.types[None]  # (1, tokens)
        return self.embeddings(input_ids=ids, token_type_ids=types, position_ids=positions[None])[0]

    def shared(self, batch: Packed, states: Tensor) -> Any:
        """What all layers need to know about a batch."""
        return additive(batch.visible, states)

    def layer(self, number: int, batch: Packed, states: Tensor, shared: Any) -> Tensor:
        return self.blocks[number](batch, states, shared)

    def climb(self, batch: Packed, states: Tensor, count: int, rounded: torch.dtype = torch.float32) -> Tensor:
        """Run the first `count` layers, with each one's output rounded to `rounded`."""
        shared = self.shared(batch, states) if count else None
        for number in range(count):
            states = self.layer(number, batch, states.float(), shared).to(rounded)
        return states

    def forward(self, batch: Packed, states: Tensor) -> Tensor:
        return self.climb(batch, states, len(self.blocks))

    def for_cache(self, batch: Packed) -> Tensor:
        """Rounded as the cache is after every layer, so that going on from a cached layer changes nothing."""
        return self.climb(batch, self.embed(batch), len(self.blocks), self.cache_dtype)

    def summarise(self, batch: Packed, states: Tensor) -> Tensor:
        return self.normalise(self.blocks[-1].summarise(batch, self.climb(batch, states, len(self.blocks) - 1)))

    def is_one_token(self, pooling: str) -> bool:
        return len(self.blocks) == 1 and pooling == "query"

    def train(self, mode: bool = True) -> "PackedStack":
        super().train(mode)
        if self.embeddings is not None:
            self.embeddings.eval()  # Dropout is the member's setting, not the checkpoint's.
        return self
