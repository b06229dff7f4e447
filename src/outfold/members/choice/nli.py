"""An untrained NLI checkpoint's verdict on each option. Only the weights of its two logits are fitted."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from outfold.console import progress
from outfold.data.text import Text
from outfold.files import cached, digest
from outfold.members.choice.entailment import Judge, require_nli_head
from outfold.members.choice.inputs import Question
from outfold.members.choice.overlap import OptionScorer
from outfold.members.choice.reader import Reader

_CHUNK = 512


class NLI(Reader, OptionScorer):
    def check(self) -> None:
        super().check()
        require_nli_head(self.backbone, f"The backbone {self.settings.backbone}")

    def prepare(self, texts: Sequence[Text]) -> list[np.ndarray]:
        questions, start = self.compose(texts), self.layers[0]
        self.attach(questions)
        version = [self.settings.version, "int8"] if self.settings.int8 else self.settings.version
        judge = cache(lambda: Judge(self.backbone, start))

        def make(chunk: list[Question], path: Path) -> None:
            width = max(option.place for question in chunk for option in question.options) + 1
            logits = np.full((len(chunk), width, 2), np.nan)
            for row, question, verdicts in zip(logits, chunk, judge()(chunk), strict=True):
                row[[option.place for option in question.options]] = verdicts
            np.save(path, logits)

        items: list[np.ndarray] = []
        with progress("judging options", len(questions)) as advance:
            for chunk in (questions[first : first + _CHUNK] for first in range(0, len(questions), _CHUNK)):
                tokens = np.concatenate([passage.tokens.ids for question in chunk for passage in question.passages])
                places = [[option.place for option in question.options] for question in chunk]
                key = digest(version, self.backbone.digest, start, tokens, places)
                items.extend(cached(self.context.cache / "nli" / f"{key}.npy", partial(make, chunk), np.load))
                advance(len(chunk))
        return items
