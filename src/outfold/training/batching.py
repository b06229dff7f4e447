"""Cutting a batch into forward passes. The cut never changes what is learned, only the speed and the memory."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from outfold.console import note
from outfold.errors import TrainingError
from outfold.training.device import hardware


class Splitter:
    """A network that computes `one_token` a row pays for each pass and hardly for padding, so its passes are larger."""

    def __init__(self, lengths: np.ndarray, most_rows: int = 4096, one_token: bool = False) -> None:
        self.lengths, self.most_rows = lengths, most_rows
        self.tokens = hardware().tokens * (4 if one_token else 1)
        self.waste = np.inf if one_token else hardware().waste
        self._last = 0  # The padded tokens of the latest pass, or 0 if it cannot be made smaller.

    def split(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Rows of similar length together, longest first, so that a lack of memory shows at once."""
        rows = rows[np.argsort(-self.lengths[rows], kind="stable")]
        while len(rows):
            longest = max(1, self.lengths[rows[0]])
            lengths = self.lengths[rows[: np.clip(self.tokens // longest, 1, self.most_rows)]]
            part, rows = np.split(rows, [np.count_nonzero(longest**2 - lengths**2 <= self.waste)])
            self._last = len(part) * longest if len(part) > 1 else 0
            yield part

    def fitting[T](self, attempt: Callable[[], T]) -> T:
        """Call `attempt`, with passes half as large each time the device runs out of memory."""
        while True:
            try:
                return attempt()
            except torch.OutOfMemoryError:
                if not self._last:
                    raise TrainingError("one row does not fit in memory; lower max_length or the layers") from None
            self.tokens = self._last // 2
            torch.cuda.empty_cache()
            note(f"Out of memory: going on with {self.tokens} tokens a pass. The batch size stays the same.")
