"""How long an ensemble takes on new rows, measured on a few."""

import sys
import time
from typing import NamedTuple

import numpy as np

from outfold import console
from outfold.data.dataset import Rows
from outfold.delivery.chunks import take_rows
from outfold.delivery.inference import Ensemble

_FEW_ROWS = 4
MOST_ROWS = 1024
_ENOUGH_SECONDS = 2.0  # Of work on rows, beyond loading the models.


class Timing(NamedTuple):
    start: float  # Seconds to import the libraries and load the models.
    per_row: float
    device: str

    def statement(self, rows: int) -> str:
        return f"Expect about {console.duration(self.start + rows * self.per_row)} for {rows:,} rows on: {self.device}."


def measure(ensemble: Ensemble, rows: Rows, started: float) -> Timing:
    """Time ever more of these rows, repeated if need be. The process began its work at `started`, by perf_counter."""

    def seconds(count: int) -> float:
        chosen, before = take_rows(rows, np.arange(count) % len(rows)), time.perf_counter()
        ensemble.answers(chosen)
        return time.perf_counter() - before

    seconds(_FEW_ROWS)
    start = time.perf_counter() - started
    loading, count, extra = seconds(_FEW_ROWS), _FEW_ROWS, 0.0
    while extra < max(_ENOUGH_SECONDS, loading) and count < MOST_ROWS:  # Less would be lost in the noise of loading.
        count *= 4
        extra = seconds(count) - loading
    device = sys.modules.get("outfold.training.device")  # Absent unless a torch model ran.
    return Timing(start, max(extra, 0) / (count - _FEW_ROWS), str(device.hardware()) if device else "CPU")
