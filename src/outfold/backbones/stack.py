"""What a member may ask of a range of a backbone's layers, whichever code runs them."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from outfold.backbones.packing import Packed
from outfold.backbones.weights import make_trainable


class Stack(nn.Module):
    """Layers `start` to `stop` - 1 as one module. It is frozen until `unfreeze` is called.

    States go in and come out as (tokens, width), with the rows of a batch end to end:

        stack = backbone.stack(4, 6)
        batch = Packed(items, hardware().device)
        states = stack.normalise(stack(batch, stack.embed(batch)))
    """

    embeddings: Any  # What `look_up` uses, if `start` is 0.
    causal = False  # Whether a token sees only those before it.

    def __init__(self, config: Any, start: int, stop: int) -> None:
        super().__init__()
        self.start, self.stop = start, stop
        self.config, self.width = config, int(config.hidden_size)

    def layers(self) -> Sequence[nn.Module]:
        """The layers that run, from the lowest up."""
        raise NotImplementedError

    def look_up(self, batch: Packed) -> Tensor:
        """The tokens' embeddings."""
        raise NotImplementedError

    def forward(self, batch: Packed, states: Tensor) -> Tensor:
        raise NotImplementedError

    def for_cache(self, batch: Packed) -> Tensor:
        """The states that enter layer `stop`, in the precision that they are stored in."""
        raise NotImplementedError

    def unfreeze(self) -> None:
        """Make the layers trainable, on their own copy of the weights."""
        raise NotImplementedError

    def unfreeze_embeddings(self) -> None:
        make_trainable(self.embeddings)

    def compile_layers(self) -> None:
        """Train through `torch.compile`."""
        raise NotImplementedError

    def embed(self, batch: Packed) -> Tensor:
        """The input: the cached states if the batch has them, or else its embeddings."""
        states = batch.cached_states()
        return self.look_up(batch) if states is None else states

    def normalise(self, states: Tensor) -> Tensor:
        """The step between the last layer and a head, where `forward` leaves one."""
        return states

    def class_tokens(self, batch: Packed) -> Tensor:
        """The token that stands for each row: the first, or in a causal model the last, which alone has seen all."""
        return batch.tensor(batch.starts + batch.lengths - 1 if self.causal else batch.starts)

    def class_states(self, batch: Packed, states: Tensor, tokens: Tensor) -> Tensor:
        """The normalised output for the class tokens at `tokens`, as (len(tokens), width)."""
        return self.normalise(self(batch, states)).index_select(0, tokens)

    def summarise(self, batch: Packed, states: Tensor) -> Tensor:
        """`query` pooling: one normalised state for each row, or for each branch where the rows have any."""
        if self.causal:
            return self.class_states(batch, states, self.class_tokens(batch))
        return batch.mean(batch.pad(self.normalise(self(batch, states))))

    def is_one_token(self, pooling: str) -> bool:
        """Whether all that this stack computes under `pooling` is one token for each row."""
        return False

    def depths(self) -> dict[nn.Parameter, int]:
        """How many layers lie above each parameter. What is in no layer counts as lying below them all."""
        layers = self.layers()
        depths = dict.fromkeys(self.parameters(), len(layers))
        for above, layer in reversed(list(enumerate(reversed(layers)))):
            depths.update(dict.fromkeys(layer.parameters(), above))
        return depths

    def matrices(self) -> list[nn.Parameter]:
        """The layers' weights that are used only in matrix products, and so can be held in half precision."""
        modules = (module for layer in self.layers() for module in layer.modules())
        weights: list[Any] = [module.weight for module in modules if type(module).__name__ in ("Linear", "Conv1D")]
        return list(dict.fromkeys(weights))
