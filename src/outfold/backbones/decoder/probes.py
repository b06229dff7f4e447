"""Short passes that show how a language model may be run. They use its weights as they are held, on the device."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from outfold.backbones.decoder.stack import PACKED_KINDS, DecoderStack, PackedDecoderStack
from outfold.backbones.decoder.weights import not_causal
from outfold.backbones.library import Anatomy, model_twin
from outfold.backbones.packing import Packed, Tokens
from outfold.errors import InputError
from outfold.training.device import hardware

_LONG, _SHORT, _OPENING = 8, 5, 2  # Tokens.


def examine(model: Any, bits: int) -> tuple[Anatomy, bool]:
    """The model's anatomy, and whether the packed path gives the states that the library gives."""
    depth, twin = model.config.num_hidden_layers, model_twin(model)
    tolerance = 1e-3 if hardware().dtype == torch.float32 and bits == 16 else 0.1  # A wrong path gives about 1.

    def close(states: Tensor, expected: Tensor) -> bool:
        return bool(((states - expected).norm(dim=-1) / expected.norm(dim=-1)).mean() <= tolerance)

    lists = (name for name, part in twin.named_modules() if isinstance(part, nn.ModuleList) and len(part) == depth)
    name, outputs = next(lists, None), []
    if name:
        twin.get_submodule(name)[0].register_forward_hook(lambda _, inputs, output: outputs.append(output))
    with torch.no_grad(), hardware().autocast():
        batch = _batch(model, 0)
        whole = batch.unpad(twin(input_ids=batch.pad(batch.ids), attention_mask=batch.real.long())[0]).float()
        if not whole.isfinite().all():
            raise InputError("Its backbone overflows in 16 bits. Run with OUTFOLD_PRECISION=float32.")
        # The second row is the start of the first. Only a causal model gives both the same states.
        if not close(whole[:_SHORT], whole[_LONG:]):
            raise not_causal(model.config)
        anatomy, packs = Anatomy(causal=True), False
        with suppress(Exception):  # A model whose layers are not alike can fail in any way.
            cut = Anatomy(True, name, len(outputs[0]) if isinstance(outputs[0], tuple) else 0)
            lower, upper = (DecoderStack(model, cut, start, stop, 0).eval() for start, stop in ((0, 1), (1, depth)))
            if depth == 1 or close(upper(batch, lower.for_cache(batch)), whole):
                anatomy = cut
            if anatomy.layers and model.config.model_type in PACKED_KINDS:
                stack = PackedDecoderStack(model, cut, 0, depth, 0, lower.look_up(batch)[:_OPENING]).eval()
                rest = _batch(model, _OPENING)
                expected = torch.cat([whole[_OPENING:_LONG], whole[_LONG + _OPENING :]])
                packs = close(stack(rest, stack.embed(rest)), expected)
    return anatomy, packs


def _batch(model: Any, skipped: int) -> Packed:
    """A made-up text and its own start, both without their first `skipped` tokens."""
    ids = (model.config.vocab_size // 4 + 7 * np.arange(_LONG)) % model.config.vocab_size
    return Packed([Tokens(ids[skipped:end], 0 * ids[skipped:end]) for end in (_LONG, _SHORT)], hardware().device)
