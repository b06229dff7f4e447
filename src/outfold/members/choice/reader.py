"""What the members that read a question and its options through a backbone have in common."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from outfold.backbones.cache import attach_states
from outfold.data.text import Text
from outfold.errors import InputError
from outfold.members.choice.inputs import Composer, Question
from outfold.members.choice.overlap import stems
from outfold.members.pretrained import OnBackbone


class Wording(NamedTuple):
    """A row as it is read."""

    turns: list[str]
    hypotheses: list[str]  # The question with each option on offer.


def overlap_scores(wording: Wording) -> np.ndarray:
    """(turns, options), by shared words. A turn inherits half from the one before it, which it may answer."""
    hypotheses = list(map(stems, wording.hypotheses))
    shared = [[len(turn & hypothesis) for hypothesis in hypotheses] for turn in map(stems, wording.turns)]
    scores = np.array(shared, float)
    scores[1:] += scores[:-1] / 2
    return scores


class Reader(OnBackbone):
    def check(self) -> None:
        super().check()
        for backbone in map(self.open, self.settings.backbones()):
            mixes_neighbours = getattr(backbone.config, "conv_kernel_size", 0)
            if self.settings.share_context and (not backbone.is_packed or mixes_neighbours):
                raise InputError(f"share_context does not work with this {backbone.config.model_type}. Remove it.")

    def cut(self, texts: Sequence[Text]) -> tuple[int, int]:
        composer, wordings = self._tokenized(texts)
        return sum(composer.overflows(*wording) for wording in wordings), self.limit

    def wording(self, text: Text) -> Wording:
        """The row with its speakers' tags spelled out."""
        names, turns = self.settings.speakers, (turn.partition(":") for turn in text.turns)
        return Wording([names.get(tag, tag) + colon + rest for tag, colon, rest in turns], text.hypotheses)

    def compose(
        self, texts: Sequence[Text], scores: Sequence[np.ndarray] | None = None, most: int | None = None
    ) -> list[Question]:
        """With `scores`, each option reads its `most` best turns. Without, it reads as much as fits."""
        composer, wordings = self._tokenized(texts)
        questions = []
        for text, wording, relevance in zip(texts, wordings, scores or map(overlap_scores, wordings), strict=True):
            question = composer.question(wording.turns, relevance, wording.hypotheses, most)
            for option, place in zip(question.options, text.offered, strict=True):
                option.place = place
            questions.append(question)
        return questions

    def attach(self, questions: Sequence[Question]) -> None:
        """Give each passage what the frozen layers make of it."""
        passages = [passage.tokens for question in questions for passage in question.passages]
        attach_states(passages, self.backbone, self.layers[0], self.context.cache, self.settings.int8)

    def _tokenized(self, texts: Sequence[Text]) -> tuple[Composer, list[Wording]]:
        composer = Composer(self.backbone, self.limit, self.settings.share_context, self.settings.keep)
        wordings = list(map(self.wording, texts))
        composer.learn(piece for wording in wordings for piece in (*wording.turns, *wording.hypotheses))
        return composer, wordings
