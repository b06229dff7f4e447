"""A user's own metric and post-processing, named in the TOML file as `module:function`."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from outfold import own_code
from outfold.errors import InputError
from outfold.tasks.metrics import Metric, Resampler


class OwnFunction:
    """Calls the function, and turns whatever it raises into a message."""

    def __init__(self, reference: str, folder: Path) -> None:
        self.reference, self.source = reference, own_code.find_source(reference, folder)
        self.digest, name = own_code.digest_source(self.source), reference.rpartition(":")[2]
        self._function: Any = getattr(own_code.load_module(self.source, self.digest), name, None)
        if not callable(self._function):
            raise InputError(f"{self.source} has no function {name}. Define it there.")
        self.parameters = inspect.signature(self._function).parameters

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            return self._function(*arguments, **keywords)
        except Exception as error:
            raise InputError(f"{self.reference} failed ({type(error).__name__}: {error}). Correct it.") from error


@dataclass(frozen=True, kw_only=True)
class OwnMetric(Metric):
    """`function(labels, answers)` or, if it has a parameter called `rows`, `function(labels, answers, rows=table)`."""

    function: OwnFunction
    readable: Callable[[Any, Any, pd.DataFrame], tuple[Any, Any]]  # Labels and answers, as a user expects them.

    def score(self, truth: Any, answers: Any, table: pd.DataFrame) -> float:
        rows = {"rows": table} if "rows" in self.function.parameters else {}
        score = self.function(*self.readable(truth, answers, table), **rows)
        if not isinstance(score, int | float | np.number):
            raise InputError(f"{self.function.reference} returned {score!r:.60}. A metric must return one number.")
        # NaN marks answers that cannot be scored, as constant ones by a correlation.
        return float(score) if math.isfinite(score) else math.nan

    def resampler(self, truth: Any, answers: Any, table: pd.DataFrame) -> Resampler:
        def score(times: np.ndarray) -> float:
            rows = np.repeat(np.arange(len(times)), times)
            return self.score(truth[rows], answers[rows], table.iloc[rows])

        return score
