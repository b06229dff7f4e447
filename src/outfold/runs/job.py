"""A job: fit one model on one fold's rows and predict the rest. It is a pure function of its fields."""

import errno
import json
import platform
import sys
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow.parquet import ParquetFile

from outfold.backbones.hub import digest_checkpoint
from outfold.console import note
from outfold.data.dataset import Rows
from outfold.errors import OutfoldError, TrainingError
from outfold.files import atomic, digest, digest_file, json_bytes, read_json, remove
from outfold.members.base import Model, Training, labelled
from outfold.runs import store
from outfold.runs.features import Features, predict, with_oofs
from outfold.runs.model_factory import ModelFactory
from outfold.runs.prediction_checks import is_constant
from outfold.runs.records import FORMAT
from outfold.runs.row_weights import training_weights
from outfold.tasks import Values
from outfold.tasks.ragged import concatenate

_RETRY_SEED = 1_000_003
_LIBRARIES = ("numpy", "sklearn", "torch", "transformers", "keras", "lightgbm")


@dataclass(frozen=True)
class Subset:
    """Some rows of one split: train, dev, test, or a file that a member adds."""

    split: str
    rows: np.ndarray  # Their places among the split's rows, sorted by id.
    key: str
    labels: Values | None = None
    weights: np.ndarray | None = None  # From the member's weight column.
    oofs: Values | None = None  # Other members' predictions, as `stack_oofs` gives them.


@dataclass(frozen=True)
class Job:
    factory: ModelFactory
    fold: int
    seed: int
    key: str
    fit: tuple[Subset, ...]
    dev: Subset | None  # Only under the dev protocol.
    outputs: dict[str, Subset]
    split_keys: dict[str, str]  # Each stands for all that the member reads of that split.
    starts_from: dict[str, str] = field(default_factory=dict)  # By member: the folder of its job for this fold.
    same_targets: bool = True  # Whether those members learned just what this one does.
    pretraining: "Job | None" = None  # The job that makes its backbone. `with_backbone` then swaps that in.

    @property
    def folder(self) -> str:
        return f"{self.factory.name}/fold{self.fold}-seed{self.seed}-{self.key}"

    def output(self, root: Path, name: str) -> Path:
        return root / self.folder / f"{name}-{self.outputs[name].key[:10]}.parquet"

    def read(self, root: Path, name: str) -> Values | None:
        """One of its predictions, or None if the file is missing or damaged."""
        try:
            with ParquetFile(self.output(root, name), page_checksum_verification=True) as file:
                return store.from_frame(file.read().to_pandas(), self.factory.targets)
        except (OSError, ValueError, KeyError, OutfoldError):
            return None

    def is_done(self, root: Path) -> bool:
        fitted = is_fitted(root / self.folder) and self.fits_its_backbone(root)
        return fitted and all(self.read(root, name) is not None for name in self.outputs)

    def fits_its_backbone(self, root: Path) -> bool:
        """For a fitted job: whether its pretraining's checkpoint is whole, and the very one that it was trained on."""
        if not self.pretraining:
            return True
        checkpoint = root / self.pretraining.folder
        return is_fitted(checkpoint) and backbone_of(root / self.folder) == digest_checkpoint(checkpoint)


def fold_of(folder: str) -> int:
    """From a job's `folder`."""
    return int(folder.rpartition("/fold")[2].partition("-")[0])


def backbone_of(folder: Path) -> str | None:
    """The digest of the backbone that the job in this folder was trained on."""
    return read_json(folder / "job.json").get("backbone")


def is_fitted(folder: Path) -> bool:
    """Whether a job's weights are all there, as they were written. Release 0.2.0 noted only their sizes."""
    try:
        about = read_json(folder / "job.json")
        return all((folder / name).stat().st_size == size for name, size in about["files"].items()) and all(
            digest_file(folder / name) == checksum for name, checksum in about.get("checksums", {}).items()
        )
    except (OSError, OutfoldError, KeyError, TypeError):
        return False


def execute(job: Job, splits: dict[str, Rows], root: Path, features: Features) -> None:
    """Leave the job's weights and predictions in its folder, doing only what is missing there."""
    assert job.pretraining is None, "ready_jobs must give it its backbone first"
    try:
        _execute(job, splits, root, features)
    except OutfoldError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:  # No fault of this member's.
            raise
        frames = traceback.extract_tb(error.__traceback__)
        last = [frame for frame in frames if Path(frame.filename) == job.factory.files.get("source")][-1:] or frames[
            -1:
        ]
        where = f"{Path(last[0].filename).name}, line {last[0].lineno}"
        raise TrainingError(f"{type(error).__name__}: {error} ({where})") from error


def _execute(job: Job, splits: dict[str, Rows], root: Path, features: Features) -> None:
    def items(*parts: Subset) -> list[Any]:
        found = []
        for part in parts:
            prepared = features.of(job.factory, splits[part.split], job.split_keys[part.split])
            found += with_oofs([prepared[row] for row in part.rows], part.oofs)
        return found

    def texts(*parts: Subset) -> list[str]:
        return [splits[part.split].texts[row].parts[0] for part in parts for row in part.rows]

    def dev_score(model: Model) -> float:
        assert job.dev and job.dev.labels
        table, total = splits["dev"].inputs.iloc[job.dev.rows], 0.0
        for name, values in predict(model, items(job.dev), texts(job.dev)).items():
            task = job.factory.targets[name]
            truth = task.as_truth(job.dev.labels[name])
            total += task.scorer().sign * task.score(truth, task.decide(values, {}, table), table)
        return total

    folder, started = root / job.folder, time.perf_counter()
    if is_fitted(folder):
        model = job.factory.model(features.cache)
        model.load(folder)
    else:
        if folder.exists():
            note(f"{folder} is damaged; training it again.")
            remove(folder)
        model, seed = _fit(job, items(*job.fit), texts(*job.fit), dev_score if job.dev else None, root, features.cache)
        _save(model, folder, seed, started)
    for checkpoint in folder.parent.glob(f"{folder.name}.*.checkpoint"):
        checkpoint.unlink()
    for name, part in job.outputs.items():
        if not job.read(root, name):
            table = store.to_frame(
                splits[part.split].ids[part.rows], predict(model, items(part), texts(part)), job.factory.targets
            )
            with atomic(job.output(root, name)) as scratch:
                table.to_parquet(scratch, index=False, write_page_checksum=True)


def _save(model: Model, folder: Path, seed: int, started: float) -> None:
    with atomic(folder) as scratch:
        scratch.mkdir()
        model.save(scratch)
        files = {str(file.relative_to(scratch)): file for file in scratch.rglob("*") if file.is_file()}
        about = {
            "format": FORMAT,
            "seed": seed,
            "backbone": model.context.digests.get("backbone"),
            "seconds": round(time.perf_counter() - started, 2),
            "files": {name: file.stat().st_size for name, file in files.items()},
            "checksums": {name: digest_file(file) for name, file in files.items()},
            **_environment(),
            # A user's class may have another use for the name.
            "losses": json.loads(json.dumps(model.losses, default=_plain, skipkeys=True)),
        }
        (scratch / "job.json").write_bytes(json_bytes(about))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else None


def _fit(job: Job, items: list[Any], texts: list[str], judge: Any, root: Path, cache: Path) -> tuple[Model, int]:
    """The fitted model, and the seed that it took."""
    labels = {name: concatenate([(part.labels or {})[name] for part in job.fit]) for name in job.factory.targets}
    given = [np.full(len(part.rows), np.nan) if part.weights is None else part.weights for part in job.fit]
    weights = training_weights(job.factory.settings, job.factory.targets, labels, np.concatenate(given))
    starts_from = {member: root / folder for member, folder in job.starts_from.items()}
    for name in labels:
        if not len(labelled(labels[name])):
            raise TrainingError(f"no training row of fold {job.fold} has a label for {name}")
    seed = int(digest(job.seed, job.fold)[:7], 16) + 1
    sample = np.random.default_rng(0).permutation(len(items))[:64]
    for attempt in (seed, seed + _RETRY_SEED):
        model = job.factory.model(cache)
        checkpoint = root / f"{job.folder}.{attempt}.checkpoint"
        model.fit(items, labels, Training(attempt, checkpoint, judge, weights, starts_from, job.same_targets))
        values = predict(model, [items[row] for row in sample], [texts[row] for row in sample])
        if job.factory.settings.may_be_constant or not is_constant(values, labels):
            return model, attempt
        note(f"{job.factory.name}, fold {job.fold}: the model gives all its training rows the same answer.")
    raise TrainingError(f"fold {job.fold} collapsed to a constant answer with two seeds; lower lr")


def _environment() -> dict[str, Any]:
    device = sys.modules.get("outfold.training.device")  # Absent unless a torch model ran.
    hardware = device.hardware().describe() if device else {"device": platform.machine(), "precision": "float64"}
    libraries = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}
    return {"hardware": hardware, "libraries": {"python": platform.python_version(), **libraries}}
