"""A job: fit one model on one fold's rows and predict the rest. It is a pure function of its fields."""

import errno
import platform
import sys
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from outfold.console import note
from outfold.data.dataset import Rows
from outfold.data.text import Text
from outfold.errors import OutfoldError, TrainingError
from outfold.files import atomic, digest, json_bytes, read_json, remove
from outfold.members.base import Model, Training, labelled
from outfold.runs import store
from outfold.runs.spec import Spec
from outfold.tasks import Values
from outfold.tasks.ragged import concatenate, flat

_COLLAPSED = 2e-3  # Of the labels' own spread.
_RETRY_SEED = 1_000_003
_LIBRARIES = ("numpy", "sklearn", "torch", "transformers", "keras")


@dataclass(frozen=True)
class Split:
    """A file's rows, sorted by id."""

    key: str
    ids: np.ndarray
    texts: Sequence[Text]
    inputs: pd.DataFrame  # Their cells, without the labels.


@dataclass(frozen=True)
class Part:
    split: str
    rows: np.ndarray
    key: str
    labels: Values | None = None


@dataclass(frozen=True)
class Job:
    spec: Spec
    fold: int
    seed: int
    key: str
    fit: tuple[Part, ...]
    dev: Part | None  # Only under the dev protocol.
    outputs: dict[str, Part]

    @property
    def folder(self) -> str:
        return f"{self.spec.name}/fold{self.fold}-seed{self.seed}-{self.key}"

    def output(self, root: Path, name: str) -> Path:
        return root / self.folder / f"{name}-{self.outputs[name].key[:10]}.parquet"

    def read(self, root: Path, name: str) -> Values | None:
        """One of its predictions, or None if the file is missing or damaged."""
        try:
            return store.from_frame(pd.read_parquet(self.output(root, name)), self.spec.targets)
        except (OSError, ValueError, KeyError, OutfoldError):
            return None

    def is_done(self, root: Path) -> bool:
        return is_fitted(root / self.folder) and all(self.read(root, name) for name in self.outputs)


def is_fitted(folder: Path) -> bool:
    """Whether a job's weights are all there, at the size they were written with."""
    try:
        return all(
            (folder / name).stat().st_size == size for name, size in read_json(folder / "job.json")["files"].items()
        )
    except (OSError, OutfoldError):
        return False


class Features:
    """The prepared items of the member in hand, shared by its folds and seeds."""

    def __init__(self, cache: Path) -> None:
        self.cache, self._identity = cache, ""
        self._items: dict[str, Sequence[Any]] = {}

    def of(self, spec: Spec, split: Split) -> Sequence[Any]:
        if spec.identity != self._identity:
            self._items = {}
            self._preparer, self._identity = spec.model(self.cache), spec.identity
        if split.key not in self._items:
            items = self._preparer.prepare(spec.clean(split.texts, self.cache))
            if (count := np.shape(items)[0] if hasattr(items, "shape") else len(items)) != len(split.texts):
                raise TrainingError(f"prepare gave {count} items for {len(split.texts)} texts")
            self._items[split.key] = items
        return self._items[split.key]


def make_split(rows: Rows) -> Split:
    order = rows.order
    texts = [rows.texts[row] for row in order]
    return Split(digest(rows.hashes[order]), rows.ids.to_numpy()[order], texts, rows.inputs.iloc[order])


def execute(job: Job, splits: dict[str, Split], root: Path, features: Features) -> None:
    """Leave the job's weights and predictions in its folder, doing only what is missing there."""
    try:
        _execute(job, splits, root, features)
    except OutfoldError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:  # No fault of this member's.
            raise
        frames = traceback.extract_tb(error.__traceback__)
        last = [frame for frame in frames if Path(frame.filename) == job.spec.files.get("source")][-1:] or frames[-1:]
        where = f"{Path(last[0].filename).name}, line {last[0].lineno}"
        raise TrainingError(f"{type(error).__name__}: {error} ({where})") from error


def _execute(job: Job, splits: dict[str, Split], root: Path, features: Features) -> None:
    def items(*parts: Part) -> list[Any]:
        pairs = ((features.of(job.spec, splits[part.split]), part.rows) for part in parts)
        return [prepared[row] for prepared, rows in pairs for row in rows]

    def texts(*parts: Part) -> list[str]:
        return [splits[part.split].texts[row].parts[0] for part in parts for row in part.rows]

    def dev_score(model: Model) -> float:
        assert job.dev and job.dev.labels
        table, total = splits["dev"].inputs.iloc[job.dev.rows], 0.0
        for name, values in predict(model, items(job.dev), texts(job.dev)).items():
            task = job.spec.targets[name]
            truth = task.as_truth(job.dev.labels[name])
            total += task.scorer().sign * task.score(truth, task.decide(values, {}, table), table)
        return total

    folder, started = root / job.folder, time.perf_counter()
    if is_fitted(folder):
        model = job.spec.model(features.cache)
        model.load(folder)
    else:
        if folder.exists():
            note(f"{folder} is damaged; training it again.")
            remove(folder)
        labels = {name: concatenate([(part.labels or {})[name] for part in job.fit]) for name in job.spec.targets}
        judge = dev_score if job.dev else None
        model, seed = _fit(job, items(*job.fit), texts(*job.fit), labels, judge, folder, features.cache)
        with atomic(folder) as scratch:
            scratch.mkdir()
            model.save(scratch)
            sizes = {
                str(file.relative_to(scratch)): file.stat().st_size for file in scratch.rglob("*") if file.is_file()
            }
            about = {"format": store.FORMAT, "seed": seed, "seconds": round(time.perf_counter() - started, 2)}
            (scratch / "job.json").write_bytes(json_bytes(about | {"files": sizes} | _environment()))
    for checkpoint in folder.parent.glob(f"{folder.name}.*.checkpoint"):
        checkpoint.unlink()
    for name, part in job.outputs.items():
        if not job.read(root, name):
            table = store.to_frame(
                splits[part.split].ids[part.rows], predict(model, items(part), texts(part)), job.spec.targets
            )
            with atomic(job.output(root, name)) as scratch:
                table.to_parquet(scratch, index=False)


def _fit(
    job: Job, items: list[Any], texts: list[str], labels: Values, judge: Any, folder: Path, cache: Path
) -> tuple[Model, int]:
    for name in labels:
        if not len(labelled(labels[name])):
            raise TrainingError(f"no training row of fold {job.fold} has a label for {name}")
    seed = int(digest(job.seed, job.fold)[:7], 16) + 1
    sample = np.random.default_rng(0).permutation(len(items))[:64]
    for attempt in (seed, seed + _RETRY_SEED):
        model = job.spec.model(cache)
        model.fit(items, labels, Training(attempt, folder.with_name(f"{folder.name}.{attempt}.checkpoint"), judge))
        values = predict(model, [items[row] for row in sample], [texts[row] for row in sample])
        # One constant target proves nothing: healthy models are nearly constant on one that is noise.
        if any(
            flat(values[name]).std(0).max() >= _COLLAPSED * np.nanstd(flat(labels[name]), 0).max() for name in values
        ):
            return model, attempt
        note(f"{job.spec.name}, fold {job.fold}: the model gives all its training rows the same answer.")
    raise TrainingError(f"fold {job.fold} collapsed to a constant answer with two seeds; lower lr")


def predict(model: Model, items: Sequence[Any], texts: Sequence[str]) -> Values:
    """The model's predictions, refused unless they have the right shape and range. `texts` are the first texts."""
    given, values = model.predict(items), {}
    for name, task in model.targets.items():
        try:
            values[name] = task.checked(given.get(name, ()), texts)
        except ValueError as error:
            raise TrainingError(f"its predictions of {name} {error}") from None
    return values


def _environment() -> dict[str, Any]:
    device = sys.modules.get("outfold.training.device")  # Absent unless a torch model ran.
    hardware = device.hardware().describe() if device else {"device": platform.machine(), "precision": "float64"}
    libraries = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}
    return {"hardware": hardware, "libraries": {"python": platform.python_version(), **libraries}}
