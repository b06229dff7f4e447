"""Scoring answers on labelled rows, and telling a real gain from luck."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from outfold.tasks import Task
from outfold.tasks.ragged import has_label

_BLOCKS = 20


@dataclass(frozen=True)
class Scorer:
    """One target's truth on some rows."""

    task: Task
    truth: Any
    table: pd.DataFrame  # The rows' own cells, without their labels.
    groups: np.ndarray  # Rows of one group are not independent, so they are resampled together.

    def take(self, rows: np.ndarray) -> "Scorer":
        return Scorer(self.task, self.truth[rows], self.table.iloc[rows], self.groups[rows])

    @property
    def labelled(self) -> np.ndarray:
        return np.flatnonzero(has_label(self.truth))

    @property
    def perfect(self) -> Any:
        """The truth in the form of a prediction."""
        return self.task.perfect(self.truth, self.table)

    def score(self, answers: Any) -> float:
        return self.task.score(self.truth, answers, self.table)

    def gain(self, answers: Any) -> float:
        """The score, signed so that higher is better. Answers that have no score are the worst."""
        score = self.score(answers)
        return -math.inf if math.isnan(score) else self.task.scorer().sign * score

    def best_constant(self) -> Any:
        """The best answers that need no model. All rows must be labelled."""
        return max(self.task.constant_answers(self.truth, self.table), key=self.gain)

    def baseline(self) -> float:
        known = self.take(self.labelled)
        return known.score(known.best_constant()) if len(known.truth) else math.nan

    def proves(self, challenger: Any, holder: Any, confidence: float = 0.975) -> bool:
        """Whether the challenger's answers beat the holder's by more than noise. All rows must be labelled.

        The noise is a jackknife's: how far the lead moves when a block of whole groups is left out.
        """
        blocks = np.unique(self.groups, return_inverse=True)[1] % _BLOCKS
        count, lead = blocks.max() + 1, self.gain(challenger) - self.gain(holder)
        if count < 2 or not lead > 0:
            return False
        metric = self.task.scorer()
        first, second = (metric.resampler(self.truth, answers, self.table) for answers in (challenger, holder))
        leads = [first(kept) - second(kept) for kept in ((blocks != block).astype(int) for block in range(count))]
        return lead == math.inf or bool(lead > stdtrit(count - 1, confidence) * np.std(leads) * math.sqrt(count - 1))
