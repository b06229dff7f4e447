"""Causal attention over one long sequence that holds a whole batch: the prompt's opening once, then each row.

The library lets a model's attention be replaced by name. All else in its layers treats each token alone, so they
run on this sequence unchanged, with no padding and no copies of the opening.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AttentionInterface

from outfold.backbones.packing import Packed

PACKED_ATTENTION = "outfold_packed"
# A CPU builds a kernel for each new shape, so sizes are rounded up to multiples of these.
_TOKEN_STEP, _WIDTH_STEP = 32, 8


class Rectangle:
    """Rows that attend side by side. `queries` (rows, width) and `keys` (rows, seen) are places in the sequence.

    A row's keys are the opening's and then its own. Padding comes last, where the causal mask hides it.
    """

    def __init__(self, queries: Tensor, keys: Tensor) -> None:
        self.queries, self.keys = queries, keys
        self._masks: dict[int | None, Tensor] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
        """From (tokens, heads, size) to (rows * width, heads, size). Several heads may share one head of keys."""
        shared, group = key.shape[1], query.shape[1] // key.shape[1]
        key, value = (_take(part, self.keys).transpose(1, 2) for part in (key, value))  # (rows, shared, seen, size)
        query = _take(query, self.queries).unflatten(2, (shared, group))  # (rows, width, shared, group, size)
        query = query.transpose(1, 2).flatten(2, 3)  # (rows, shared, width * group, size)
        mask = self._mask(window, group, query.dtype)  # (width * group, seen)
        if query.is_cpu and query.dtype == torch.bfloat16:  # There the fused kernel's backward pass is slow.
            mixed = torch.add(mask, query @ key.mT, alpha=scale).softmax(-1) @ value
        else:
            mixed = F.scaled_dot_product_attention(query, key, value, mask, scale=scale)
        return mixed.unflatten(2, (-1, group)).transpose(1, 2).flatten(2, 3).flatten(0, 1)

    def _mask(self, window: int | None, group: int, dtype: torch.dtype) -> Tensor:
        if window not in self._masks:
            positions = torch.arange(self.keys.shape[1], device=self.keys.device)
            behind = positions[-self.queries.shape[1] :, None] - positions  # (width, seen)
            hidden = (behind < 0) | (behind >= (window or len(positions)))
            mask = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
            self._masks[window] = mask.repeat_interleave(group, 0)
        return self._masks[window]


class Layout:
    """Where a batch lies in the sequence: `opening` tokens, then its rows end to end, then `filler` unused tokens."""

    def __init__(self, batch: Packed, opening: int) -> None:
        tokens = int(batch.lengths.sum())
        self.rows, self.filler = slice(opening, opening + tokens), -(opening + tokens) % _TOKEN_STEP
        self.last = batch.tensor(opening + batch.starts + batch.lengths - 1)
        within = np.arange(batch.lengths.max() + -batch.lengths.max() % _WIDTH_STEP)
        real = within < batch.lengths[:, None]  # (rows, width)
        own, first = np.where(real, opening + batch.starts[:, None] + within, 0), np.arange(opening)
        keys = np.hstack([np.tile(first, (len(own), 1)), own])
        self.rectangles = [Rectangle(batch.tensor(first[None]), batch.tensor(first[None]))] if opening else []
        self.rectangles.append(Rectangle(batch.tensor(own), batch.tensor(keys)))

        def for_each_token(of_rows: np.ndarray) -> Tensor:
            return batch.tensor(np.concatenate([first, opening + of_rows, np.zeros(self.filler, int)]))

        self.positions = for_each_token(np.nonzero(real)[1])
        self.slots = for_each_token(np.flatnonzero(real))  # Its place among the rectangles' outputs.


def _take(tokens: Tensor, places: Tensor) -> Tensor:
    return tokens.index_select(0, places.flatten()).unflatten(0, places.shape)


def _packed_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, packed_layout: Layout, **options: Any
) -> tuple[Tensor, None]:
    """As the library calls it: from (1, heads, tokens, size) to (1, tokens, heads, size)."""
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    query, key, value = (part.squeeze(0).transpose(0, 1).to(value.dtype) for part in (query, key, value))
    window = options.get("sliding_window")
    mixed = torch.cat([rectangle.attend(query, key, value, scale, window) for rectangle in packed_layout.rectangles])
    return mixed.index_select(0, packed_layout.slots)[None], None


AttentionInterface.register(PACKED_ATTENTION, _packed_attention)
