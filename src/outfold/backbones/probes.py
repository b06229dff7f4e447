"""Short forward passes that show how a checkpoint behaves, so that nothing has to be assumed from its name."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from outfold.backbones.library import Anatomy, LibraryStack, model_inputs, model_twin
from outfold.backbones.packed.stack import PackedStack
from outfold.backbones.packing import Packed, Tokens

_CHECKED_LAYERS = 3  # Enough to meet each kind of layer that a packed family has.
_TOLERANCE = 1e-4  # Of the states' own size. Rounding gives about 1e-6.
LONGEST = 144  # The most tokens that any family is probed with.


def examine(model: Any) -> Anatomy:
    """Whether a model is causal, and whether running it in two ranges of layers gives what one pass does."""
    twin, batch = model_twin(model), _batch(model.config, 6, 4)
    depth = model.config.num_hidden_layers
    lists = (name for name, part in twin.named_modules() if isinstance(part, nn.ModuleList) and len(part) == depth)
    name, outputs = next(lists, None), []
    if name:
        twin.get_submodule(name)[0].register_forward_hook(lambda _, inputs, output: outputs.append(output))
    with _exactly():
        whole, uncut = _output(twin, batch), LibraryStack(model, Anatomy(), 0, depth, 0).eval()
        if not _close(uncut(batch, uncut.embed(batch)), whole):
            raise ValueError("its states change when it is given embeddings in place of token ids")
        # The second row is the start of the first. Only a causal model gives both the same states.
        anatomy = Anatomy(causal=_close(whole[:4], whole[6:]))
        with suppress(Exception):  # A model whose layers are not alike can fail in any way.
            cut = replace(anatomy, layers=name, outputs=len(outputs[0]) if isinstance(outputs[0], tuple) else 0)
            lower, upper = (LibraryStack(model, cut, start, stop, 0).eval() for start, stop in ((0, 1), (1, depth)))
            if depth == 1 or _close(upper(batch, lower.for_cache(batch)), whole):
                return cut
    return anatomy


def packed_agrees(model: Any, family: type[PackedStack], longest: int) -> bool:
    """Whether our layers give the states that the installed library gives, on this checkpoint's first layers."""
    with _exactly(), suppress(Exception):  # Another release of the library may have moved anything.
        twin, batch = model_twin(model), _batch(model.config, min(longest, family.probed_tokens), 5)
        twin.config.num_hidden_layers = depth = min(_CHECKED_LAYERS, twin.config.num_hidden_layers)
        if twin.config.model_type == "albert":
            twin.config.num_hidden_groups = depth
        del family.layers_of(twin)[depth:]
        stack = family(twin, 0, depth, 0).eval()
        return _close(stack.normalise(stack(batch, stack.embed(batch))), _output(twin, batch))
    return False


def _batch(config: Any, *lengths: int) -> Packed:
    """Rows that are all the start of one made-up text."""
    ids = (config.vocab_size // 2 + 7 * np.arange(max(lengths))) % (config.vocab_size // 2) + config.vocab_size // 4
    types = (np.arange(max(lengths)) > 2) * (getattr(config, "type_vocab_size", 0) > 1)
    return Packed([Tokens(ids[:length], types[:length]) for length in lengths], torch.device("cpu"))


def _output(model: Any, batch: Packed) -> Tensor:
    return batch.unpad(model(input_ids=batch.pad(batch.ids), **model_inputs(model.config, batch))[0])


def _close(states: Tensor, expected: Tensor) -> bool:
    return bool(((states - expected).norm(dim=-1) <= _TOLERANCE * expected.norm(dim=-1)).all())


@contextmanager
def _exactly() -> Iterator[None]:
    """In float32, whatever the caller was doing."""
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        yield
