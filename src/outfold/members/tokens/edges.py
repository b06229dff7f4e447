"""The characters where a span may start or end, described by what lies around them."""

from collections.abc import Sequence

import numpy as np

from outfold.tasks.ragged import Ragged, characters_of

REACH = 6  # How many characters the trees look to each side, and so how far they can move an edge.
_LIKELY, _POSSIBLE = 0.03, 0.003
_OUTSIDE, _SPACE, _LETTER, _MARK = range(4)


class Characters:
    """Some texts end to end, with the members' (characters, members, 2) chances of a start and an end."""

    def __init__(self, texts: Sequence[str], chances: Ragged) -> None:
        self.rows, self.chances = chances, chances.values
        self.before = np.arange(len(self.chances)) - chances.starts[chances.owners]  # Within the character's own text.
        self.after = chances.lengths[chances.owners] - 1 - self.before
        self.mean = self.chances.mean(1)  # (characters, 2)
        characters = characters_of(texts)
        is_space = np.strings.isspace(characters)
        self.kinds = np.select([is_space, np.strings.isalnum(characters)], [_SPACE, _LETTER], _MARK)
        # Labels are often made on a copy of the text with single spaces, and then drift by the number of spare ones.
        self.spare_spaces = self._so_far(is_space & (self._beside(self.kinds, np.arange(len(is_space)), -1) <= _SPACE))
        self.into_word = _since(is_space | (self.before == 0))
        self.left_of_word = _since((is_space | (self.after == 0))[::-1])[::-1]
        self.words = np.cumsum(self.into_word == 0)  # A space counts with the word after it.
        self.in_words = [np.bincount(self.words, chances) for chances in self.mean.T]  # For each side.

    def candidates(self, side: int) -> np.ndarray:
        """The places worth scoring as the start (side 0) or the end (1). Their number does not grow with a text."""
        chance = self.mean[:, side]
        likely = np.flatnonzero(chance > _LIKELY)
        near = [(likely + step)[self._stays_inside(likely, step)] for step in range(-REACH, REACH + 1)]
        return np.unique(np.concatenate([np.flatnonzero(chance > _POSSIBLE), *near]))

    def of_the_text(self, places: np.ndarray) -> np.ndarray:
        """(places, features) that no label had a part in."""
        counts = [self.spare_spaces, self.before, self.after, self.into_word, self.left_of_word]
        kinds = [self._beside(self.kinds, places, step) for step in range(-2, 3)]
        return np.column_stack([*(own[places] for own in counts), *kinds])

    def of_the_members(self, places: np.ndarray, side: int) -> np.ndarray:
        """(places, features) of the members' chances. A higher one is never a sign against the place."""
        starts, ends = self.mean.T
        in_order = self._so_far(starts) if side else 1 - self._so_far(ends) + ends  # That the other edge fits this one.
        # Where the members would see this edge, if the label has drifted by about the spare spaces before it.
        undrifted = [self.spare_spaces[places] - less for less in range(3)]
        steps: list[int | np.ndarray] = [*range(-REACH, REACH + 1), *undrifted]
        around = [self._beside(self.mean[:, side], places, step) for step in steps]
        in_word = [sums[self.words[places]] for sums in self.in_words]
        return np.column_stack([*around, *in_word, in_order[places], self.chances[places, :, side]])

    def _stays_inside(self, places: np.ndarray, step: int | np.ndarray) -> np.ndarray:
        return (-self.before[places] <= step) & (step <= self.after[places])

    def _beside(self, values: np.ndarray, places: np.ndarray, step: int | np.ndarray) -> np.ndarray:
        """The values `step` characters on from these places, or 0 outside their own text."""
        return np.where(self._stays_inside(places, step), values.take(places + step, mode="clip"), 0)

    def _so_far(self, values: np.ndarray) -> np.ndarray:
        """Running sums within each text. Each is summed alone, so that no rounding depends on the other texts."""
        return np.concatenate([row.cumsum() for row in self.rows.like(values)])


def _since(marked: np.ndarray) -> np.ndarray:
    """The distance of each place from the last marked one."""
    places = np.arange(len(marked))
    return places - np.maximum.accumulate(np.where(marked, places, 0))
