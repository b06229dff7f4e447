"""The linear model of a choice: how an option's words overlap with the context and the question."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.linear_model import LogisticRegression

from outfold.config import Member
from outfold.data.text import Text, words
from outfold.members.base import Training, labelled
from outfold.members.shallow import Shallow
from outfold.tasks import Values


class OverlapSettings(Member):
    implementation = "outfold.members.overlap:Overlap"
    units = ("option",)


def stems(text: str) -> set[str]:
    return {word[:5] for word in words(text) if word not in ENGLISH_STOP_WORDS}


def _features(text: Text) -> np.ndarray:
    turns, question = [stems(turn) for turn in text.turns], stems(text.question)
    context, options = set().union(*turns), [stems(option) for option in text.options]
    rows = np.full((len(options), 9), np.nan)
    for i in text.offered:
        own = options[i] - set().union(*options[:i], *options[i + 1 :])
        size = max(len(own), 1)
        hits = [len(own & turn) / size for turn in turns]
        near = max(hit * len(question & turn) for hit, turn in zip(hits, turns, strict=True))
        latest = max((place / len(turns) for place, hit in enumerate(hits, 1) if hit), default=0)
        shared, asked = len(options[i] - own) / max(len(options[i]), 1), len(own & question) / size
        length = np.log(len(text.options[i]))
        rows[i] = len(own & context) / size, max(hits), hits[0], hits[-1], near, latest, shared, asked, length
    return rows


class OptionScorer(Shallow):
    """A conditional logit over each option's features. Items are (options, features), NaN where none is offered."""

    def fit(self, items: Sequence[np.ndarray], labels: Values, training: Training) -> None:
        (answers,) = labels.values()
        leads = [
            np.delete(items[row][(right := answers[row].argmax())] - items[row], right, 0) for row in labelled(answers)
        ]
        differences = np.concatenate(leads)
        differences = differences[~np.isnan(differences[:, 0])]
        both = np.concatenate([differences, -differences])
        model = LogisticRegression(fit_intercept=False).fit(both, np.arange(len(both)) < len(differences))
        self.arrays = {"coefficients": model.coef_[0]}

    def predict(self, items: Sequence[np.ndarray]) -> Values:
        ((name, target),) = self.targets.items()
        scores = np.full((len(items), len(target.classes)), -np.inf)
        for row, features in zip(scores, items, strict=True):
            row[: len(features)] = np.nan_to_num(features @ self.arrays["coefficients"], nan=-np.inf)
        return {name: softmax(scores, axis=1)}


class Overlap(OptionScorer):
    def prepare(self, texts: Sequence[Text]) -> list[np.ndarray]:
        return list(map(_features, texts))
