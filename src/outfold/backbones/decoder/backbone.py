"""A causal language model as a backbone."""

import copy
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from outfold.backbones import loading
from outfold.backbones.backbone import Backbone
from outfold.backbones.decoder import probes
from outfold.backbones.decoder.stack import DecoderStack, PackedDecoderStack
from outfold.backbones.decoder.weights import LanguageModel, load_language_model
from outfold.backbones.library import Anatomy
from outfold.backbones.packing import Packed
from outfold.files import digest
from outfold.training.device import hardware


class DecoderBackbone(Backbone):
    """The lowest `kept` layers of the checkpoint in `folder`, or all of them, with matrices of `bits` bits."""

    def __init__(self, folder: Path, checkpoint: str, bits: int = 16, kept: int | None = None) -> None:
        super().__init__(folder, digest(checkpoint, "decoder", bits))
        self.bits, self.kept = bits, min(kept or self.depth, self.depth)
        self.opening: tuple[int, ...] = ()
        self._opening_states: dict[tuple[tuple[int, ...], int], Tensor] = {}

    @cached_property
    def language_model(self) -> LanguageModel:
        return load_language_model(self.folder, loading.load_config(self.folder), self.kept, self.bits)

    @property
    def pretrained(self) -> Any:
        return self.language_model.body

    @cached_property
    def _examined(self) -> tuple[Anatomy, bool]:
        with loading.refusing(self.folder, "run"):
            return probes.examine(self.pretrained, self.bits)

    @cached_property
    def anatomy(self) -> Anatomy:
        return self._examined[0]

    @cached_property
    def is_packed(self) -> bool:
        return self._examined[1]

    @property
    def is_causal(self) -> bool:
        return True

    def after(self, opening: Sequence[int]) -> Self:
        """This backbone, on the same weights, for rows that all follow the tokens `opening` and leave them out."""
        if not self.is_packed:
            raise ValueError("only the packed path can share an opening")
        view = copy.copy(self)
        view.opening, view.digest = tuple(opening), digest(self.digest, list(opening))
        vars(view)["_origin"] = self  # Keeps it open for the other folds.
        return view

    def stack(self, start: int, stop: int, dropout: float = 0.0, trained: bool = True, lora: int = 0) -> DecoderStack:
        parts = (self.pretrained, self.anatomy, start, stop, dropout)
        stack = PackedDecoderStack(*parts, self._opening_at(start)) if self.is_packed else DecoderStack(*parts)
        if trained and lora:
            from outfold.backbones.lora import add_lora

            add_lora(stack.layers() or [stack.model], lora, dropout, self.bits)
        elif trained:
            stack.unfreeze()
        return stack

    def _opening_at(self, layer: int) -> Tensor | None:
        """The opening's states as they enter `layer`. They are computed once."""
        if self.opening and (self.opening, layer) not in self._opening_states:
            batch = Packed([self.tokens(self.opening, [0] * len(self.opening))], hardware().device)
            below = DecoderStack(self.pretrained, self.anatomy, 0, layer, 0).eval()
            with torch.no_grad(), hardware().autocast():
                self._opening_states[self.opening, layer] = below.for_cache(batch) if layer else below.look_up(batch)
        return self._opening_states.get((self.opening, layer))


_OPEN: WeakValueDictionary[tuple[Any, ...], DecoderBackbone] = WeakValueDictionary()


def open_decoder(folder: Path, checkpoint: str, bits: int, kept: int | None) -> DecoderBackbone:
    """One backbone for all who ask at the same time, such as a member's folds. It is freed after the last of them."""
    key = (folder, checkpoint, bits, kept, hardware())
    return _OPEN.get(key) or _OPEN.setdefault(key, DecoderBackbone(folder, checkpoint, bits, kept))
