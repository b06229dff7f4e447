"""Questions as tensors."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from outfold.backbones.packing import Packed
from outfold.members.choice.inputs import Question
from outfold.training.device import hardware


class Ragged(NamedTuple):
    """Lists of numbers, of unequal length."""

    places: Tensor  # (lists, longest)
    real: Tensor  # (lists, longest): false for padding

    def of(self, rows: Tensor) -> Tensor:
        """From (rows, width) to (lists, longest, width)."""
        return rows.index_select(0, self.places.flatten()).unflatten(0, self.places.shape)


def masked_mean(states: Tensor, real: Tensor) -> Tensor:
    """From (lists, longest, width) to (lists, width). An empty list gives zeros."""
    return (states * real[..., None]).sum(1) / real.sum(1, keepdim=True).clamp(min=1)


class Batch:
    """Passages and options are each numbered across all the questions."""

    def __init__(self, questions: Sequence[Question]) -> None:
        self.questions = questions
        self._passages = [passage for question in questions for passage in question.passages]
        self._options = [option for question in questions for option in question.options]
        self.packed = Packed([passage.tokens for passage in self._passages], hardware().device)
        counts = [len(question.options) for question in questions]
        first_passages = np.cumsum([0, *(len(question.passages) for question in questions[:-1])])
        owners = np.repeat(first_passages, counts) + [option.passage for option in self._options]
        self._offsets = self.packed.starts[owners]
        # Each of these is (options,): the option's passage, its question, its place there, and its class token.
        self.owners = self.packed.tensor(owners)
        self.rows = self.packed.tensor(np.repeat(np.arange(len(questions)), counts))
        self.places = self.packed.tensor(np.array([option.place for option in self._options]))
        self.summaries = self.packed.tensor(self._offsets + [option.summary for option in self._options])

    @cached_property
    def contexts(self) -> Ragged:
        """The tokens of each passage's context."""
        return self._spans(self.packed.starts, [passage.context for passage in self._passages])

    @cached_property
    def hypotheses(self) -> Ragged:
        """The tokens of each option's hypothesis."""
        return self._spans(self._offsets, [option.span for option in self._options])

    def ragged(self, lists: Sequence[Any]) -> Ragged:
        lengths = np.array([len(numbers) for numbers in lists])
        real = np.arange(lengths.max(initial=1)) < lengths[:, None]
        places = np.zeros(real.shape, np.int64)
        places[real] = np.concatenate(lists)
        return Ragged(self.packed.tensor(places), self.packed.tensor(real))

    def _spans(self, offsets: np.ndarray, spans: Sequence[range]) -> Ragged:
        return self.ragged([np.arange(span.start, span.stop) + at for at, span in zip(offsets, spans, strict=True)])
