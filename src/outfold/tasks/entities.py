"""Entities in a sequence of tags: finding them, counting the exact matches, and choosing the likeliest valid tags."""

import re
from collections.abc import Sequence

import numpy as np

from outfold.tasks.ragged import Ragged

OUTSIDE = "O"
_PREFIXED = re.compile(r"([BIESLU])(?:[-_](.+))?")
_SAME_AS = {"L": "E", "U": "S"}


class Scheme:
    """What the names of some tags mean: B begins an entity, I is inside one, E ends one and S is one by itself.

    A tag without such a prefix counts as inside, so a run of it is one entity.
    """

    def __init__(self, names: Sequence[str]) -> None:
        parts = [match.groups("") if (match := _PREFIXED.fullmatch(name)) else ("I", name) for name in names]
        self.outside = np.array([name == OUTSIDE for name in names])
        self.prefixes = np.where(self.outside, OUTSIDE, [_SAME_AS.get(prefix, prefix) for prefix, _ in parts])
        self.types = np.where(self.outside, -1, np.unique([kind for _, kind in parts], return_inverse=True)[1])
        self.is_open, self.goes_on = np.isin(self.prefixes, ["B", "I"]), np.isin(self.prefixes, ["I", "E"])
        # (tags, tags): whether the second tag carries the first one's entity on.
        self.joins = self.is_open[:, None] & self.goes_on & (self.types[:, None] == self.types)

    def openings(self, tags: Ragged) -> tuple[np.ndarray, np.ndarray]:
        """For every word, whether an entity starts there, and whether it carries one on."""
        indexes = tags.values.astype(int)
        joined = np.append(False, self.joins[indexes[:-1], indexes[1:]])[: len(indexes)]
        joined[tags.starts[tags.lengths > 0]] = False
        return ~self.outside[indexes] & ~joined, joined

    def entities(self, tags: Ragged) -> np.ndarray:
        """(entities, 3): the first word, counted through all rows, the last word and the type."""
        opens, joined = self.openings(tags)
        firsts, lasts = np.flatnonzero(opens), np.flatnonzero((opens | joined) & ~np.append(joined[1:], False))
        return np.column_stack([firsts, lasts, self.types[tags.values[firsts].astype(int)]])

    def tallies(self, truth: Ragged, answers: Ragged) -> np.ndarray:
        """(rows, 2): the entities that match exactly, and the true and the said ones together."""
        true, said = self.entities(truth), self.entities(answers)
        _, in_true, in_said = np.intersect1d(true[:, 0], said[:, 0], assume_unique=True, return_indices=True)
        hits = true[in_true][(true[in_true] == said[in_said]).all(1)]
        firsts = (hits[:, 0], np.append(true[:, 0], said[:, 0]))
        return np.column_stack([np.bincount(truth.owners[own], minlength=len(truth)) for own in firsts])

    def is_strict(self, tags: Ragged) -> bool:
        """Whether these tags, but for a few slips, open every entity with B or S."""
        opening = tags.values[self.openings(tags)[0]].astype(int)
        return bool(len(opening) and self.goes_on[opening].mean() < 0.05)

    def likeliest(self, scores: Ragged) -> Ragged:
        """Viterbi: each row's best-scoring tags of those that open and close every entity properly."""
        must_go_on = self.is_open & np.isin(self.types, self.types[self.prefixes == "E"])
        steps = np.where(self.joins | (~must_go_on[:, None] & ~self.goes_on), 0, -np.inf).astype(np.float32)
        order = np.argsort(-scores.lengths, kind="stable")  # So that the rows which reach a place come first.
        starts, lengths = scores.starts[order], scores.lengths[order]
        reaching = np.searchsorted(-lengths, -np.arange(lengths.max(initial=0) + 1))
        emitted, came_from = scores.values.astype(np.float32), np.zeros(scores.values.shape, np.int16)
        best = emitted[starts[: reaching[0]]] + np.where(self.goes_on, -np.inf, 0).astype(np.float32)  # (rows, tags)
        for place, count in enumerate(reaching[1:-1], 1):
            words, paths = starts[:count] + place, best[:count, None, :] + steps.T  # (rows, tag, tag before)
            came_from[words] = paths.argmax(2)
            best[:count] = np.take_along_axis(paths, came_from[words][..., None], 2)[..., 0] + emitted[words]
        current, tags = np.where(must_go_on, -np.inf, best).argmax(1), np.zeros(len(emitted))
        for place, count in reversed(list(enumerate(reaching[:-1]))):
            words = starts[:count] + place
            tags[words] = current[:count]
            current[:count] = came_from[words, current[:count]]
        return scores.like(tags)
