"""The extra tokens of `query` pooling, and what each of them reads."""

import numpy as np
from torch import Tensor

from outfold.backbones.packing import Packed


class RowSummaries:
    """One token for each row. It starts as the mean of the row's tokens, and sees them all."""

    def __init__(self, batch: Packed) -> None:
        self.batch = batch
        self.visible = batch.real[:, None, None, :]  # (summaries, 1, 1, width)

    def pad(self, packed: Tensor) -> Tensor:
        """From (tokens, size) to each summary's row, as (summaries, width, size)."""
        return self.batch.pad(packed)

    def mean(self, padded: Tensor) -> Tensor:
        """From what `pad` gave to (summaries, size), in float32."""
        return self.batch.mean(padded)


class BranchSummaries(RowSummaries):
    """One token for each branch. It starts as the mean of the branch's tokens, and sees those and the trunk's."""

    def __init__(self, batch: Packed) -> None:
        branches = np.concatenate([np.asarray(item.branches) for item in batch.items])  # (tokens,)
        firsts = np.flatnonzero(np.diff(branches, prepend=0) > 0)  # Where each branch begins.
        self.batch = batch
        self.rows, self.visible = batch.seen_from(batch.tensor(firsts), batch.visible)
        self.own = batch.branches[self.rows] == batch.tensor(branches[firsts])[:, None]  # (summaries, width)

    def pad(self, packed: Tensor) -> Tensor:
        return self.batch.pad(packed).index_select(0, self.rows)

    def mean(self, padded: Tensor) -> Tensor:
        return (self.own[:, None].to(padded.dtype) @ padded)[:, 0].float() / self.own.sum(1, keepdim=True)


def summaries_of(batch: Packed) -> RowSummaries:
    return BranchSummaries(batch) if batch.branched else RowSummaries(batch)
