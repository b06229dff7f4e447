"""The contract that every model keeps, as a test that users can run on their own class."""

import tempfile
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from outfold.data.dataset import Rows
from outfold.errors import TrainingError
from outfold.files import digest
from outfold.members.base import Context, Model, Training
from outfold.runs import member_files
from outfold.runs.features import Features, predict, stack_oofs, with_oofs
from outfold.runs.model_factory import ModelFactory, covered, make_factory
from outfold.runs.workspace import Workspace
from outfold.tasks import Values
from outfold.tasks.ragged import flat
from outfold.validation import validate

_TRAINING_ROWS, _NEW_ROWS = 120, 12


def check_model(
    model: type[Model] | str,
    competition: str | Path = "sample",
    settings: dict[str, Any] | None = None,
    *,
    input: str | Path | None = None,
    tolerance: float = 0.01,
) -> None:
    """Train a model on a few rows, and raise AssertionError if it breaks a promise that outfold relies on.

    The promises: there is one item and one valid prediction for each row; `fit` leaves the labels alone; a seed
    decides the result; a saved model predicts the same; and a row's prediction does not depend on the other rows.

    Args:
        model: A class that derives from `outfold.Model`, or what `model` would say in the TOML file.
        competition: The built-in name or TOML file whose rows and targets to use. Nothing is written there.
        settings: The member's other keys.
        input: The folder that holds the data, if it is not in the usual place.
        tolerance: How far two predictions may differ and count as the same. The default allows for half precision.

    Example:
        outfold.check_model(Length, "competition.toml", {"degree": 3})
    """
    space = Workspace(competition, input=input)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            _check(_factory(space, model, settings or {}), space, Path(scratch), tolerance)
        except TrainingError as error:
            raise AssertionError(f"The model failed: {error}.") from error


def _check(factory: ModelFactory, space: Workspace, scratch: Path, tolerance: float) -> None:
    cache, train, test = scratch / "cache", space.data.train, space.data.splits["test"]
    chosen = np.random.default_rng(0).permutation(len(train))[:_TRAINING_ROWS]
    known, new = _take(train, chosen), _take(test, np.arange(len(test))[:_NEW_ROWS])
    labels = {
        name: task.as_prediction(train.labels[name][chosen], known.first_texts)
        for name, task in space.data.targets.items()
    }
    factory.check(cache)
    # The predictions of the members that it reads stand in for their OOFs.
    read = [(own := make_factory(space, name), own.model(cache)) for name in factory.needed("oofs")]
    for own, other in read:
        other.fit(Features(cache).of(own, known, "known"), {name: labels[name] for name in own.targets}, Training(1))

    def items_of(rows: Rows) -> list[Any]:
        said = [predict(other, Features(cache).of(own, rows, "rows"), rows.first_texts) for own, other in read]
        oofs = stack_oofs(said, factory.targets, np.arange(len(rows))) if read else None
        return with_oofs(Features(cache).of(factory, rows, "rows"), oofs)

    items = items_of(known)

    def fitted() -> Model:
        wanted = {name: labels[name] for name in factory.targets}
        model, given = factory.model(cache), deepcopy(wanted)
        model.fit(list(items), given, Training(seed=1))
        if digest(given) != digest(wanted):
            raise AssertionError("fit changed the labels that it was given. Change a copy.")
        return model

    def predictions(model: Model, rows: Rows) -> Values:
        return predict(model, items_of(rows), rows.first_texts)

    def require_same(found: Values, expected: Values, problem: str) -> None:
        for name in expected:
            if (gap := np.abs(flat(found[name]) - flat(expected[name])).max()) > tolerance:
                raise AssertionError(f"{problem} (Predictions of {name} differ by {gap:.3g}.)")

    model = fitted()
    first = predictions(model, new)
    problem = "Two fits with one seed differ. Seed all randomness from training.seed, and leave the items unchanged."
    require_same(predictions(fitted(), new), first, problem)

    (scratch / "saved").mkdir()
    model.save(scratch / "saved")
    loaded = factory.model(cache)
    loaded.load(scratch / "saved")
    require_same(
        predictions(loaded, new), first, "The loaded model differs. Make save and load cover all that fit sets."
    )

    few = np.arange(len(new))[::-3]
    problem = "A row's prediction depends on the other rows. Learn statistics in fit, and not in prepare or predict."
    require_same(predictions(model, _take(new, few)), {name: values[few] for name, values in first.items()}, problem)


def _take(rows: Rows, places: np.ndarray) -> Rows:
    inputs, texts = rows.inputs.iloc[places], [rows.texts[place] for place in places]
    return replace(rows, table=inputs, ids=rows.ids[places], texts=texts, labels={}, inputs=inputs)


@dataclass(frozen=True, kw_only=True)
class _ClassFactory(ModelFactory):
    """For a class that is in hand. It may come from a notebook, and so have no file to import."""

    kind: type[Model]

    def model(self, cache: Path) -> Model:
        return self.kind(self.settings, Context(self.targets, self.files, self.digests, cache))


def _factory(space: Workspace, model: type[Model] | str, keys: dict[str, Any]) -> ModelFactory:
    if isinstance(model, str):
        return make_factory(space.with_member("checked", {"model": model, **keys}), "checked")
    name = model.__name__
    settings = validate(model.Settings, {"model": f"{model.__module__}:{name}", **keys}, name, "settings")
    needs, targets = settings.needs(), covered(space.data.targets, settings)
    files = {need.setting: member_files.find(space, need, download=True) for need in needs if need.setting}
    digests = {setting: member_files.content_digest(setting, path) for setting, path in files.items()}
    return _ClassFactory(name, settings, needs, targets, space.competition.text[0], files, digests, kind=model)
