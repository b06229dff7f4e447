"""What the models that read a question with options have in common."""

from collections.abc import Sequence

import numpy as np

from outfold.backbones.cache import attach_states
from outfold.data.text import Text
from outfold.errors import InputError
from outfold.members.pretrained import OnBackbone
from outfold.papers.kkt.inputs import Composer, Question
from outfold.papers.kkt.turns import Dialogue, overlap_scores


class Reader(OnBackbone):
    def check(self) -> None:
        super().check()
        for backbone in map(self.open, self.settings.backbones()):
            mixes_neighbours = getattr(backbone.config, "conv_kernel_size", 0)
            if self.settings.share_context and (not backbone.is_packed or mixes_neighbours):
                raise InputError(f"share_context does not work with this {backbone.config.model_type}. Remove it.")

    def dialogue(self, text: Text) -> Dialogue:
        names, turns = self.settings.speakers, (turn.partition(":") for turn in text.turns)
        return Dialogue([names.get(tag, tag) + colon + rest for tag, colon, rest in turns], text.hypotheses)

    def _tokenized(self, texts: Sequence[Text]) -> tuple[Composer, list[Dialogue]]:
        composer, dialogues = (
            Composer(self.backbone, self.limit, self.settings.share_context),
            list(map(self.dialogue, texts)),
        )
        composer.learn(text for dialogue in dialogues for text in (*dialogue.turns, *dialogue.hypotheses))
        return composer, dialogues

    def cut(self, texts: Sequence[Text]) -> tuple[int, int]:
        composer, dialogues = self._tokenized(texts)
        return sum(composer.overflows(*dialogue) for dialogue in dialogues), self.limit

    def compose(
        self, texts: Sequence[Text], scores: Sequence[np.ndarray] | None = None, most: int | None = None
    ) -> list[Question]:
        """With `scores`, each option's `most` best turns. Without, all that fit: those that share most words."""
        composer, dialogues = self._tokenized(texts)
        questions = []
        for text, (turns, hypotheses), its in zip(
            texts, dialogues, scores or map(overlap_scores, dialogues), strict=True
        ):
            questions.append(composer.question(turns, its, hypotheses, most))
            for option, place in zip(questions[-1].options, text.offered, strict=True):
                option.place = place
        return questions

    def attach(self, questions: Sequence[Question]) -> None:
        passages = [passage.tokens for question in questions for passage in question.passages]
        attach_states(passages, self.backbone, self.layers[0], self.context.cache)
