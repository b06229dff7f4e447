"""What `outfold tune` searches: the ranges under `[tune.<member>]`, or else ranges around the member's settings."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator as validator

from outfold.config import Custom, Member
from outfold.errors import InputError
from outfold.runs.model_factory import covered
from outfold.runs.workspace import Workspace
from outfold.tasks import Task
from outfold.validation import Strict, validate


class Range(Strict):
    """Of whole numbers, if both ends are written as such."""

    low: int | float
    high: int | float
    log: bool = False

    @validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be less than high")
        if self.log and self.low <= 0:
            raise ValueError("log = true needs a low above 0")
        return self

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)


SearchSpace = dict[str, Range | list[Any]]  # By setting: a range, or the values to choose from.

# How many times smaller or larger than the member's own value a setting may be.
_FACTORS = {"c": 30, "alpha": 30, "lr": 4, "head_lr": 5, "damping": 10, "leaves": 4, "leaf_rows": 4, "l2": 10}
# The backbone and its layers are left alone, so that all trials share one layer cache.
_CHOICES: dict[str, list[Any]] = {
    "word_ngrams": [1, 2, 3],
    "char_ngrams": [3, 5],
    "adversarial": [0.0, 0.004],
    "head": ["ridge", "svr"],
}


def search_space(space: Workspace, member: str) -> SearchSpace:

    settings, section = space.competition.members[member], f"tune.{member}"
    if not (written := space.competition.tune.get(member)):
        if found := _around(settings, covered(space.data.targets, settings)):
            return found
        raise InputError(
            f"{space.toml}: {member} has no settings with a default range. Give some under [{section}], "
            "such as k = { low = 1, high = 20 } or k = [3, 5, 9]."
        )
    found = {}
    for key, values in written.items():
        if not isinstance(values, list | dict) or not values:
            raise InputError(f"{space.toml}: {section}.{key} must be a list of values, or {{ low = 1, high = 9 }}.")
        found[key] = values if isinstance(values, list) else validate(Range, values, space.toml, f"{section}.{key}")
    return found


def extremes(values: Range | list[Any]) -> list[Any]:
    return values if isinstance(values, list) else [values.low, values.high]


def _around(settings: Member, targets: Mapping[str, Task]) -> SearchSpace:
    if isinstance(settings, Custom):
        return {}
    own = settings.model_dump(mode="json")
    if own.get("epochs") == 0:  # Nothing is trained.
        return {}
    found: SearchSpace = {}
    for key, factor in _FACTORS.items():
        if value := own.get(key):
            low = max(value // factor, 2) if isinstance(value, int) else value / factor
            found[key] = Range(low=low, high=value * factor, log=True)
    for key, choices in _CHOICES.items():
        if key in own and (own[key] or not key.endswith("ngrams")):  # N-grams that are switched off stay off.
            found[key] = sorted({own[key], *choices})
    if epochs := own.get("epochs"):
        found["epochs"] = sorted({epochs, *(max(1, round(epochs * factor)) for factor in (0.67, 1.5))})
    if size := own.get("batch_size"):
        found["batch_size"] = sorted({max(1, size // 2), size})  # A larger one might not fit in memory.
    return {key: values for key, values in found.items() if key not in _without_effect(own, targets)}


def _without_effect(settings: Mapping[str, Any], targets: Mapping[str, Task]) -> set[str]:
    """A shallow model has one solver for probabilities and another for numbers, each with its own settings."""
    classifies = {task.head.gives_probabilities for task in targets.values()}
    if classifies == {True}:
        return {"alpha", "head"}
    return {"c"} if classifies == {False} and "alpha" in settings else set()
