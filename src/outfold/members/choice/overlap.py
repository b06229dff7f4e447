"""The simplest model of a choice: how an option's words overlap with the context and the question."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.linear_model import LogisticRegression

from outfold.data.text import Text, words
from outfold.members.base import Training, labelled
from outfold.members.shallow import Shallow
from outfold.tasks import Values


def stems(text: str) -> set[str]:
    """The first five letters of each word that is not a stop word."""
    return {word[:5] for word in words(text) if word not in ENGLISH_STOP_WORDS}


def overlap_features(text: Text) -> np.ndarray:
    """(options, 9), with NaN for an option that is not on offer."""
    turns, question = [stems(turn) for turn in text.turns], stems(text.question)
    context, options = set().union(*turns), [stems(option) for option in text.options]
    rows = np.full((len(options), 9), np.nan)
    for place in text.offered:
        own = options[place] - set().union(*options[:place], *options[place + 1 :])  # What no other option has.
        size = max(len(own), 1)
        hits = [len(own & turn) / size for turn in turns]
        near_question = max(hit * len(question & turn) for hit, turn in zip(hits, turns, strict=True))
        latest = max((number / len(turns) for number, hit in enumerate(hits, 1) if hit), default=0)
        in_context, in_question = len(own & context) / size, len(own & question) / size
        in_others = len(options[place] - own) / max(len(options[place]), 1)
        length = np.log(len(text.options[place]))
        rows[place] = in_context, max(hits), hits[0], hits[-1], near_question, latest, in_others, in_question, length
    return rows


class OptionScorer(Shallow):
    """Learns from how the right option's features differ from each wrong one's.

    Items are (options, features), with NaN for an option that is not on offer.
    """

    def fit(self, items: Sequence[np.ndarray], labels: Values, training: Training) -> None:
        (answers,) = labels.values()
        rows, leads = labelled(answers), []
        for row in rows:
            right = answers[row].argmax()
            lead = np.delete(items[row][right] - items[row], right, 0)  # (wrong options, features)
            leads.append(lead[~np.isnan(lead[:, 0])])
        differences = np.concatenate(leads)
        row_weights = np.ones(len(rows)) if training.weights is None else training.weights[rows]
        weights = np.repeat(row_weights, [len(lead) for lead in leads])
        both_ways = np.concatenate([differences, -differences])
        is_lead = np.arange(len(both_ways)) < len(differences)
        model = LogisticRegression(fit_intercept=False).fit(both_ways, is_lead, np.tile(weights, 2))
        self.arrays = {"coefficients": model.coef_[0]}

    def predict(self, items: Sequence[np.ndarray]) -> Values:
        ((name, target),) = self.targets.items()
        scores = np.full((len(items), target.width), -np.inf)
        for row, features in zip(scores, items, strict=True):
            row[: len(features)] = np.nan_to_num(features @ self.arrays["coefficients"], nan=-np.inf)
        return {name: softmax(scores, axis=1)}


class Overlap(OptionScorer):
    def prepare(self, texts: Sequence[Text]) -> list[np.ndarray]:
        return list(map(overlap_features, texts))
