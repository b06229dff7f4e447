"""How relevant each turn is to each option (section 3.4)."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path

import numpy as np

from outfold.backbones.backbone import Backbone
from outfold.console import progress
from outfold.files import cached, digest
from outfold.members.choice.entailment import Judge
from outfold.members.choice.inputs import Composer
from outfold.members.choice.reader import Wording

_VERSION = 1
_CHUNK = 128  # Questions in one file of the cache.
_MAX_LENGTH = 256


class TurnScorer:
    def __init__(self, backbone: Backbone, shared: bool, cache: Path) -> None:
        self.backbone, self.shared, self.cache = backbone, shared, cache

    @cached_property
    def _judge(self) -> Judge:
        return Judge(self.backbone)

    def __call__(self, wordings: Sequence[Wording]) -> list[np.ndarray]:
        """Each question's entailment logits, as (turns, options)."""
        counts = [len(wording.turns) for wording in wordings]
        scores: dict[int, np.ndarray] = {}
        with progress("scoring turns", sum(counts)) as advance:
            # Cached by number of turns, so that members with another k find most of theirs done.
            for count, group in groupby(np.argsort(counts, kind="stable").tolist(), counts.__getitem__):
                rows = list(group)
                for start in range(0, len(rows), _CHUNK):
                    chunk = rows[start : start + _CHUNK]
                    scores.update(zip(chunk, self._score([wordings[row] for row in chunk]), strict=True))
                    advance(count * len(chunk))
        return [scores[row] for row in range(len(wordings))]

    def _score(self, wordings: list[Wording]) -> list[np.ndarray]:
        pairs = [(turn, wording.hypotheses) for wording in wordings for turn in wording.turns]
        path = self.cache / "turns" / f"{digest(_VERSION, self.backbone.digest, self.shared, pairs)}.npy"
        logits = cached(path, partial(self._make, pairs), np.load)  # One for each turn and option, end to end.
        shapes = [(len(wording.turns), len(wording.hypotheses)) for wording in wordings]
        parts = np.split(logits, np.cumsum(np.prod(shapes, axis=1))[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def _make(self, pairs: list[tuple[str, list[str]]], path: Path) -> None:
        composer = Composer(self.backbone, _MAX_LENGTH, self.shared)
        composer.learn(text for turn, hypotheses in pairs for text in (turn, *hypotheses))
        questions = [composer.question([turn], np.zeros((1, len(offered))), offered) for turn, offered in pairs]
        np.save(path, np.concatenate(self._judge(questions))[:, 0])
