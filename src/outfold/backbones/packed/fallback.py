"""For a checkpoint of a packed family on which our layers and the library disagree."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from outfold.backbones.library import Anatomy, LibraryStack
from outfold.backbones.packed.stack import PackedStack
from outfold.backbones.packing import Packed


class FallbackStack(LibraryStack):
    """The library's forward pass on a packed stack's parameters, so that either loads what the other stored."""

    def __init__(
        self, model: Any, anatomy: Anatomy, start: int, stop: int, dropout: float, family: type[PackedStack]
    ) -> None:
        super().__init__(model, anatomy, start, stop, dropout)
        packed = family(self.model, start, stop, dropout)
        for block, layer in zip(packed.blocks, list(family.layers_of(self.model))[start:stop], strict=True):
            block.lend(layer)
        # A parameter takes its name from the first module that holds it, so the packed stack's parts go first.
        self._modules = packed._modules | {"model": self.model}
        vars(self)["packed"] = packed  # Not as a part, for the same reason.

    packed: PackedStack

    def layers(self) -> Sequence[nn.Module]:
        return self.packed.layers()

    def unfreeze(self) -> None:
        self.packed.unfreeze()

    def compile_layers(self) -> None:
        self.model.compile(dynamic=True)

    def depths(self) -> dict[nn.Parameter, int]:
        return self.packed.depths()

    def look_up(self, batch: Packed) -> Tensor:
        return self.model.get_input_embeddings()(batch.ids)

    def for_cache(self, batch: Packed) -> Tensor:
        """Without the final norm even after the last layer, as on the packed path."""
        final_norm = getattr(self.packed, "final_norm", None)
        if final_norm is None or self.stop < self.config.num_hidden_layers:
            return super().for_cache(batch)
        with final_norm.register_forward_hook(lambda _, inputs, output: inputs[0]):
            return super().for_cache(batch)

    def summarise(self, batch: Packed, states: Tensor) -> Tensor:
        """The library has no layer for the mean token, so that one stays ours."""
        if self.causal or not self.anatomy.layers:
            return super().summarise(batch, states)
        below = self.entering(self.stop - 1, batch, states).float()
        return self.packed.normalise(self.packed.blocks[-1].summarise(batch, below))
