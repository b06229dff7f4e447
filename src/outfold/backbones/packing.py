"""Batches without padding: tokens lie end to end, and only attention sees them as a rectangle."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor


@dataclass(slots=True)
class Tokens:
    """One input. Its options, if any, are branches: each sees the trunk (branch 0), which sees them all."""

    ids: np.ndarray
    types: np.ndarray
    branches: np.ndarray | None = None
    states: Tensor | None = None  # What the frozen layers made of it.
    # (tokens, 2): each token's first character in the first column, and the one after its last. White space is left
    # out, so a range may be empty. Special tokens and those of other columns have -1. Only windows have offsets.
    offsets: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def positions(self) -> np.ndarray:
        """Every branch is numbered as if it alone followed the trunk, so their order means nothing."""
        positions = np.arange(len(self))
        if self.branches is not None:
            starts = np.flatnonzero(np.diff(self.branches, prepend=-1))
            trunk = starts[1]
            within = positions[trunk:] - starts[self.branches[trunk:]]
            # A branch opens with its own copy of the class token, which stands at position 0.
            positions[trunk:] = np.where(within == 0, 0, trunk + within - 1)
        return positions


class Packed:
    """A batch. `lengths` and `starts` say where each row's tokens lie, and `width` is the longest row's length."""

    def __init__(self, items: Sequence[Tokens], device: torch.device) -> None:
        self.items, self.device = items, device
        self.lengths = np.array([len(item) for item in items])
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.rows, self.width = len(items), int(self.lengths.max())
        self.branched = items[0].branches is not None
        real = np.arange(self.width) < self.lengths[:, None]
        self.real = self.tensor(real)  # (rows, width): false for padding
        self._slots = self.tensor(np.flatnonzero(real))

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def _join(self, arrays: list) -> Tensor:
        return self.tensor(np.concatenate(arrays, dtype=np.int64))

    @cached_property
    def ids(self) -> Tensor:
        return self._join([item.ids for item in self.items])

    @cached_property
    def types(self) -> Tensor:
        return self._join([item.types for item in self.items])

    @cached_property
    def positions(self) -> Tensor:
        return self._join([item.positions() for item in self.items])

    @cached_property
    def distances(self) -> Tensor:
        """Query position minus key position, as (rows or 1, 1, width, width)."""
        positions = self.pad(self.positions) if self.branched else torch.arange(self.width, device=self.device)[None]
        return (positions[:, :, None] - positions[:, None, :])[:, None]

    @cached_property
    def branches(self) -> Tensor:
        """Each token's branch, as (rows, width). Padding has the trunk's 0."""
        return self.pad(self._join([item.branches for item in self.items]))

    @cached_property
    def visible(self) -> Tensor:
        """Which keys each query may see, as (rows, 1, 1 or width, width)."""
        visible = self.real[:, None, None, :]
        if not self.branched:
            return visible
        query, key = self.branches[:, None, :, None], self.branches[:, None, None, :]
        return visible & ((key == 0) | (query == 0) | (key == query))

    def seen_from(self, tokens: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The row of each of `tokens`, and its line of an attention mask, as (tokens, 1, 1, width)."""
        slots = self._slots[tokens]
        rows = slots // self.width
        return rows, mask.expand(-1, -1, self.width, -1)[rows, :, slots % self.width, None]

    def cached_states(self) -> Tensor | None:
        states = [item.states for item in self.items if item.states is not None]
        if len({part.device for part in states}) > 1:  # Only some of the cache fitted on the GPU.
            states = [part.to(self.device, non_blocking=True) for part in states]
        with torch.autocast(self.device.type, enabled=False):  # Under bf16 it refuses to join float16 tensors.
            return torch.cat(states).to(self.device, non_blocking=True).float() if states else None

    def pad(self, packed: Tensor) -> Tensor:
        """(tokens, ...) to (rows, width, ...), with zeros as padding."""
        flat = packed.new_zeros(self.rows * self.width, *packed.shape[1:]).index_copy_(0, self._slots, packed)
        return flat.unflatten(0, (self.rows, self.width))

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._slots)

    def mean(self, padded: Tensor) -> Tensor:
        """(rows, width, hidden) to (rows, hidden), in float32."""
        return padded.sum(1).float() / self.real.sum(1, keepdim=True)
