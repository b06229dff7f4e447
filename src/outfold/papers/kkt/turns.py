"""How relevant each turn is to each option (section 3.4)."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from outfold.backbones.backbone import Backbone
from outfold.console import progress
from outfold.files import cached, digest
from outfold.members.overlap import stems
from outfold.papers.kkt.entailment import Judge
from outfold.papers.kkt.inputs import Composer

_VERSION = 1
_CHUNK = 128
_MAX_LENGTH = 256


class Dialogue(NamedTuple):
    turns: list[str]
    hypotheses: list[str]  # The question with each option.


def overlap_scores(dialogue: Dialogue) -> np.ndarray:
    """(turns, options), by shared words. A turn inherits half from the one before it, which it may answer."""
    wanted = list(map(stems, dialogue.hypotheses))
    scores = np.array([[len(turn & its) for its in wanted] for turn in map(stems, dialogue.turns)], float)
    scores[1:] += scores[:-1] / 2
    return scores


class TurnScorer:
    def __init__(self, backbone: Backbone, shared: bool, cache: Path) -> None:
        self.backbone, self.shared, self.cache = backbone, shared, cache

    @cached_property
    def _judge(self) -> Judge:
        return Judge(self.backbone)

    def __call__(self, dialogues: Sequence[Dialogue]) -> list[np.ndarray]:
        """Each dialogue's entailment logits, as (turns, options)."""

        def count(row: int) -> int:
            return len(dialogues[row].turns)

        scores: dict[int, np.ndarray] = {}
        with progress("scoring turns", sum(map(count, range(len(dialogues))))) as advance:
            # Cached by number of turns, so that members with another k find most of theirs done.
            for turns, group in groupby(sorted(range(len(dialogues)), key=count), count):
                rows = list(group)
                for chunk in (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK)):
                    pairs = [(turn, dialogues[row].hypotheses) for row in chunk for turn in dialogues[row].turns]
                    path = self.cache / "turns" / f"{digest(_VERSION, self.backbone.digest, self.shared, pairs)}.npy"
                    logits = cached(path, partial(self._make, pairs), np.load)
                    ends = np.cumsum([turns * len(dialogues[row].hypotheses) for row in chunk])
                    scores.update(
                        zip(chunk, (its.reshape(turns, -1) for its in np.split(logits, ends[:-1])), strict=True)
                    )
                    advance(len(pairs))
        return [scores[row] for row in range(len(dialogues))]

    def _make(self, pairs: list[tuple[str, list[str]]], path: Path) -> None:
        composer = Composer(self.backbone, _MAX_LENGTH, self.shared)
        composer.learn(text for turn, hypotheses in pairs for text in (turn, *hypotheses))
        questions = [composer.question([turn], np.zeros((1, len(its))), its) for turn, its in pairs]
        np.save(path, np.concatenate(self._judge(questions))[:, 0])
