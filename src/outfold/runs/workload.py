"""The size of a competition, in rows and tokens, counted without a tokenizer."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from outfold.config import Competition
from outfold.data.dataset import Dataset

_PIECE = re.compile(r"[A-Za-z]{1,8}|[0-9]{1,3}|[\u0080-\u2fff]{1,3}|\S")  # About a token.
_COUNTED_ROWS = 2000


class Reading(NamedTuple):
    """Mean numbers of tokens."""

    row: float
    sequence: float


@dataclass(frozen=True)
class Workload:
    """The size of a competition. A sequence is what a backbone reads at once: a row, or one option of a row."""

    lengths: np.ndarray  # Tokens, of some of the sequences.
    train_rows: int
    other_rows: int  # Of dev and test.
    sequences_per_row: float
    folds: int
    unit: str
    outputs: int
    has_values: bool = True  # Whether a target is a number, and not classes.
    kind: str = ""  # Of the first target.
    columns: Mapping[str, float] = field(default_factory=dict)  # The mean tokens of each entry of `text`.
    # By member, where its jobs are known: the rows that all folds together learn from, and the rows of its own files.
    learned_rows: Mapping[str, int] = field(default_factory=dict)
    added_rows: Mapping[str, int] = field(default_factory=dict)

    def for_training(self, name: str) -> "Workload":
        """As if all that this member learns from were in the training file."""
        if name not in self.learned_rows:
            return self
        return replace(self, train_rows=self.learned_rows[name] // (self.folds - 1))

    def reading(self, settings: Mapping[str, Any]) -> Reading:
        """What a member with these settings reads."""
        lengths = self.lengths
        own = [column for column in settings.get("text") or self.columns if column != settings.get("siblings")]
        if own and set(own) <= set(self.columns):
            unread = sum(tokens for column, tokens in self.columns.items() if column not in own)
            lengths = lengths * (1 - unread / lengths.mean())
        if self.unit != "token":  # Windows cover all of a text whose tokens are scored.
            lengths = lengths.clip(max=settings.get("max_length") or np.inf)
        length = float(lengths.mean())
        if not settings.get("share_context"):
            return Reading(length * self.sequences_per_row, length)
        parts = list(self.columns.values())
        hypothesis = min(length, float(self.lengths.mean()) - sum(parts[:-1] or parts))
        together = length + (self.sequences_per_row - 1) * hypothesis
        return Reading(together, together)

    @property
    def train_tokens(self) -> float:
        return float(self.lengths.mean()) * self.sequences_per_row * self.train_rows


def workload_of(competition: Competition, data: Dataset) -> Workload:
    texts = data.train.texts[:: 1 + len(data.train) // _COUNTED_ROWS]
    parts = np.array([[len(_PIECE.findall(part)) + 1 for part in text.parts] for text in texts])  # (rows, columns)
    lengths = [
        1 + shared + len(_PIECE.findall(option))
        for text, shared in zip(texts, parts.sum(1), strict=True)
        for option in list(filter(None, text.options)) or [""]
    ]
    tasks, other_rows = list(data.targets.values()), sum(map(len, data.splits.values())) - len(data.train)
    outputs = sum(max(len(task.classes), 1) if task.has_columns else 1 for task in tasks)
    return Workload(
        np.array(lengths),
        len(data.train),
        other_rows,
        len(lengths) / len(texts),
        competition.folds.count,
        tasks[0].unit,
        outputs,
        not all(task.head.gives_probabilities for task in tasks),
        tasks[0].kind,
        dict(zip(competition.text, parts.mean(0).tolist(), strict=True)),
    )
