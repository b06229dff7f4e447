"""A context and its options as token sequences.

A context is a list of turns: the lines of a dialogue, or the sentences of a passage. A hypothesis is the question
followed by one option.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from outfold.backbones.backbone import Backbone
from outfold.backbones.packing import Tokens
from outfold.members.choice.settings import Keep

_CHARACTERS_A_TOKEN = 32  # At most. It bounds how much of a huge text is worth tokenizing.


@dataclass(slots=True)
class Passage:
    """One input to the backbone: the context with one hypothesis or, if it is shared, with all."""

    tokens: Tokens
    context: range  # Where the context's tokens are.
    turns: np.ndarray  # The turn that each of them belongs to.


@dataclass(slots=True)
class Option:
    place: int  # Among the row's options.
    passage: int  # Among the question's passages.
    summary: int  # Where its class token is.
    span: range  # Where its hypothesis is.


@dataclass(slots=True)
class Question:
    passages: list[Passage]
    options: list[Option]

    def __len__(self) -> int:
        return sum(len(passage.tokens) for passage in self.passages)


class Composer:
    """Puts a backbone's special tokens around pieces that were each tokenized once.

    With `shared`, all hypotheses follow one copy of the context. `keep` is what is left of a context that is too long.
    """

    def __init__(self, backbone: Backbone, max_length: int, shared: bool, keep: Keep = "relevant") -> None:
        self.backbone, self.shared, self.keep = backbone, shared, keep
        self.limit = backbone.limit(max_length)
        self._pieces: dict[str, list[int]] = {}
        # A sample pair shows which special tokens stand before, between and after two texts.
        pair = backbone.tokenizer("a", "a", return_token_type_ids=True, return_special_tokens_mask=True)
        ids, types = pair["input_ids"], pair["token_type_ids"]
        first, second = np.split(np.flatnonzero(np.logical_not(pair["special_tokens_mask"])), 2)
        self._before = ids[: first[0]]
        self._between = ids[first[-1] + 1 : second[0]]
        self._after = ids[second[-1] + 1 :]
        self._second_type = types[second[0]]

    def learn(self, texts: Iterable[str]) -> None:
        """Tokenize in one call the turns and hypotheses that `question` will be given."""
        new = [text for text in dict.fromkeys(texts) if text not in self._pieces]
        if new:
            pieces = self.backbone.tokenizer([f" {self._bounded(text)}" for text in new], add_special_tokens=False)
            self._pieces.update(zip(new, pieces["input_ids"], strict=True))

    def overflows(self, turns: Sequence[str], hypotheses: Sequence[str]) -> bool:
        return sum(len(self._pieces[turn]) for turn in turns) > self._room(hypotheses)

    def question(
        self, turns: Sequence[str], scores: np.ndarray, hypotheses: Sequence[str], most: int | None = None
    ) -> Question:
        """`scores` is (turns, options). Each option brings its `most` best turns to its passage; by default, all."""
        passages: list[Passage] = []
        options: list[Option] = []
        every = list(range(len(hypotheses)))
        for group in [every] if self.shared else [[option] for option in every]:
            wanted = {int(turn) for option in group for turn in best_turns(scores[:, option])[:most]}
            ranked = {turn: self._pieces[turns[turn]] for turn in best_turns(scores[:, group].max(1)) if turn in wanted}
            passage, places = self._passage(ranked, [hypotheses[option] for option in group])
            options += [Option(option, len(passages), *place) for option, place in zip(group, places, strict=True)]
            passages.append(passage)
        return Question(passages, options)

    def _bounded(self, text: str) -> str:
        most = _CHARACTERS_A_TOKEN * self.limit
        return text[:most] + text[most:][-most:]

    def _hypothesis(self, text: str) -> list[int]:
        return self._pieces[text][-(self.limit // 2) :]  # The option comes last, and matters most.

    def _room(self, hypotheses: Sequence[str]) -> int:
        """How many tokens are left for the context."""
        longest = max(len(self._hypothesis(text)) for text in hypotheses)
        return self.limit - len(self._before + self._between + self._after) - longest

    def _context(self, ranked: dict[int, list[int]], room: int) -> tuple[list[int], np.ndarray]:
        """The tokens that fit in `room`, in their own order, and the turn of each. `ranked` has the best turn first."""
        kept = _best_that_fit(ranked, room) if self.keep == "relevant" else ranked
        order = sorted(kept)
        ids = [token for turn in order for token in kept[turn]]
        turns = np.repeat(np.array(order, int), [len(kept[turn]) for turn in order])
        if len(ids) > room:
            head = {"start": room, "both": room // 2, "end": 0}[self.keep]
            dropped = slice(head, head + len(ids) - room)
            del ids[dropped]
            turns = np.delete(turns, dropped)
        return ids, turns

    def _passage(
        self, ranked: dict[int, list[int]], hypotheses: Sequence[str]
    ) -> tuple[Passage, list[tuple[int, range]]]:
        """Also the place of each hypothesis's class token, and its span."""
        context, turns = self._context(ranked, self._room(hypotheses))
        ids = [*self._before, *context, *self._between]
        types, branches, places = [0] * len(ids), [0] * len(ids), []
        for branch, text in enumerate(hypotheses, 1):
            own_class_token = self._before[:1] if self.shared else []
            piece = self._hypothesis(text)
            start = len(ids) + len(own_class_token)
            ids += own_class_token + piece + self._after
            if self.shared:
                summary = start - 1
            elif self._before and not self.backbone.is_causal:
                summary = 0
            else:  # Only the last token has seen the option.
                summary = len(ids) - 1
            places.append((summary, range(start, start + len(piece))))
            types += [0] * len(own_class_token) + [self._second_type] * (len(ids) - start)
            branches += [branch] * (len(ids) - len(branches))
        tokens = self.backbone.tokens(ids, types, branches if self.shared else None)
        return Passage(tokens, range(len(self._before), len(self._before) + len(context)), turns), places


def _best_that_fit(ranked: dict[int, list[int]], room: int) -> dict[int, list[int]]:
    """Whole turns, from the best down. Only the best of all is cut to fit."""
    kept: dict[int, list[int]] = {}
    for turn, piece in ranked.items():
        if len(piece) <= room or not kept:
            kept[turn] = piece[:room]
            room -= len(kept[turn])
    return kept


def best_turns(scores: np.ndarray) -> np.ndarray:
    """The turns' numbers, from the highest score down."""
    # Rounded, so that the noise of another batch cannot reorder turns that score alike.
    return np.argsort(-scores.round(3), kind="stable")
