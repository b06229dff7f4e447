"""A range of a language model's layers. Both stacks run the library's own layers and store the same weights."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any
from weakref import WeakMethod

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from outfold.backbones.decoder.attention import PACKED_ATTENTION, Layout
from outfold.backbones.decoder.memory import activation_bytes, free_memory
from outfold.backbones.library import Anatomy, LibraryStack
from outfold.backbones.packing import Packed
from outfold.training.device import hardware

# The architectures whose tokens meet in attention alone, under no other rule than a sliding window.
PACKED_KINDS = {"llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "gpt2"}


class DecoderStack(LibraryStack):
    """Any causal model, on padded rows that each hold their whole prompt."""

    def unfreeze(self) -> None:
        for weight in nn.ModuleList(self.layers() or [self.model]).parameters():
            weight.data = weight.data.to(torch.float32, copy=True)
            weight.requires_grad_(True)

    def checkpoint_layers(self, always: bool) -> None:
        """Gradient checkpointing: `always`, or in the passes that would otherwise take half of the free memory."""
        most_tokens = 0 if always else free_memory() / 2 / activation_bytes(self.config) / (self.stop - self.start)
        for layer in self.layers():
            _wrap_forward(layer, partial(_checkpointed, most_tokens))

    def last_states(self, batch: Packed, states: Tensor) -> Tensor:
        """The output for each row's last token, which alone has seen the whole prompt, as (rows, width)."""
        return self.class_states(batch, states, self.class_tokens(batch))


def _wrap_forward(module: Any, wrapper: Callable[..., Any]) -> None:
    """Make the module call `wrapper(its own forward, ...)`. A weak link lets a fold's weights be freed at once."""
    forward: Any = WeakMethod(module.forward)
    module.forward = lambda *args, **kwargs: wrapper(forward(), *args, **kwargs)


def _checkpointed(most_tokens: float, forward: Callable[..., Any], states: Tensor, *args: Any, **kwargs: Any) -> Any:
    if torch.is_grad_enabled() and states.shape[:2].numel() > most_tokens:
        forward = partial(checkpoint, forward, use_reentrant=False)
    return forward(states, *args, **kwargs)


class PackedDecoderStack(DecoderStack):
    """The fast path. Rows leave out the prompt's opening, whose states (tokens, width) are given as `opening`."""

    def __init__(
        self, model: Any, anatomy: Anatomy, start: int, stop: int, dropout: float, opening: Tensor | None = None
    ) -> None:
        super().__init__(model, anatomy, start, stop, dropout)
        self.opening = torch.zeros(0, self.width, device=hardware().device) if opening is None else opening
        self.model.config._attn_implementation = PACKED_ATTENTION
        # The tokens whose output is read, if not all. They are kept after a pass, since checkpointing repeats it.
        self._wanted = SimpleNamespace(tokens=None)
        for layer in self.layers():
            for name, part in layer.named_children():
                if name in ("self_attn", "attn", "mlp"):
                    part.register_forward_pre_hook(_narrow_inputs, with_kwargs=True)
        _wrap_forward(self.layers()[-1].mlp, partial(_on_wanted_tokens, self._wanted))

    def forward(self, batch: Packed, states: Tensor) -> Tensor:
        layout, self._wanted.tokens = Layout(batch, len(self.opening)), None
        return self._run(layout, states)[layout.rows]

    def last_states(self, batch: Packed, states: Tensor) -> Tensor:
        layout = Layout(batch, len(self.opening))
        self._wanted.tokens = layout.last
        return self._run(layout, states).index_select(0, layout.last)

    def _run(self, layout: Layout, states: Tensor) -> Tensor:
        sequence = torch.cat([self.opening, states, states.new_zeros(layout.filler, self.width)])[None]
        with self._starting_from(sequence):
            outputs = self.model(inputs_embeds=sequence, position_ids=layout.positions[None], packed_layout=layout)
        return outputs[0].squeeze(0)

    def _tokens_of(self, batch: Packed, states: Tensor) -> Tensor:
        return states[0, len(self.opening) :][: batch.lengths.sum()]


def _on_wanted_tokens(wanted: SimpleNamespace, forward: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    """No attention follows the top layer's feed-forward part, so it can skip the tokens that nobody reads."""
    if wanted.tokens is None:
        return forward(states)
    outputs = forward(states.index_select(1, wanted.tokens))  # (1, rows, width)
    return outputs.new_zeros(states.shape).index_copy(1, wanted.tokens, outputs)


def _narrow_inputs(_: nn.Module, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
    """Cast a part's input once. Autocast would make a copy for each matrix and each adapter, and keep them all."""
    dtype = hardware().dtype
    if "hidden_states" in kwargs:
        kwargs["hidden_states"] = kwargs["hidden_states"].to(dtype)
    else:
        args = (args[0].to(dtype), *args[1:])
    if kwargs.get("position_embeddings"):
        kwargs["position_embeddings"] = tuple(part.to(dtype) for part in kwargs["position_embeddings"])
    return args, kwargs
