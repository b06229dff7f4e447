"""A submission's saved ensemble: predicting new rows, and exporting it."""

import shutil
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from outfold import config, console
from outfold.backbones.hub import checkpoint_files
from outfold.config import Competition, settings_class
from outfold.config.loading import stored_tasks
from outfold.data.dataset import make_rows, read_file
from outfold.delivery.layout import Layout
from outfold.delivery.submission import file_bytes, make_table
from outfold.ensemble.rule import Rule
from outfold.errors import InputError
from outfold.files import atomic, json_bytes, write
from outfold.runs import store
from outfold.runs.job import Features, is_fitted, make_split, predict
from outfold.runs.spec import Spec, digest_path, find_files
from outfold.runs.workspace import Workspace
from outfold.tasks import Task
from outfold.tasks.ragged import average

MANIFEST = "ensemble.json"
_SCRIPT = '''"""python predict.py FILE OUTPUT: the ensemble in this folder on new rows, with no network."""

import os
import sys
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"
here = Path(__file__).absolute().parent
sys.path.insert(0, str(here))

from outfold.cli import main

if len(sys.argv) != 3:
    sys.exit(__doc__)
main(["predict", str(here), sys.argv[1], "--output", sys.argv[2]])
'''


@dataclass(frozen=True)
class Ensemble:
    competition: Competition
    toml: Path
    record: dict[str, Any]  # The submission's JSON.
    specs: list[Spec]
    models: Path
    cache: Path | None  # None: a temporary folder, as an exported one is often read-only.

    def write_predictions(self, file: Path, output: Path) -> None:
        if output.exists() and file.exists() and output.samefile(file):
            raise InputError(f"{output} is the input file. Choose another --output.")
        targets = _targets(self.record, self.competition, self.toml)
        rows = make_rows(self.competition, read_file(self.competition, file), targets, labelled=False)
        split, back = make_split(rows), np.argsort(rows.order)
        predictions = {}
        with nullcontext(self.cache) if self.cache else tempfile.TemporaryDirectory() as cache:
            features = Features(Path(cache))
            for spec in self.specs:
                items, folds = features.of(spec, split), []  # One pass over the frozen layers serves all folds.
                with console.progress(spec.name, len(self._jobs(spec))) as advance:
                    for job in self._jobs(spec):
                        model = spec.model(features.cache)
                        model.load(self.models / job)
                        folds.append(predict(model, items, [text.parts[0] for text in split.texts]))
                        advance(1)
                predictions[spec.name] = {name: average([own[name] for own in folds])[back] for name in spec.targets}
        answers = {
            name: Rule.of(self.record["targets"][name]).answers(task, predictions, rows.inputs)
            for name, task in targets.items()
        }
        layout = Layout(**self.record["layout"])
        write(output, file_bytes(layout, make_table(layout, targets, answers, rows.ids, rows.inputs)))

    def export(self, folder: Path) -> None:
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise InputError(f"{folder} is not empty. Choose a new folder.")
        with atomic(folder.absolute()) as scratch:
            shutil.copytree(
                Path(__file__).parents[1], scratch / "outfold", ignore=shutil.ignore_patterns("__pycache__")
            )
            for path in (scratch / "outfold").rglob("*"):  # A copy of a read-only installation would be so too.
                path.chmod(0o755 if path.is_dir() else 0o644)
            (scratch / "predict.py").write_text(_SCRIPT)
            shutil.copyfile(self.toml, scratch / "competition.toml")
            files: dict[str, dict[str, str]] = {}
            for spec in self.specs:
                for job in self._jobs(spec):
                    shutil.copytree(
                        self.models / job, scratch / "models" / job, ignore=shutil.ignore_patterns("*.parquet")
                    )
                files[spec.name] = {}
                for setting, path in spec.files.items():
                    home = Path("files", spec.digests[setting])
                    (scratch / home).mkdir(parents=True, exist_ok=True)
                    for file in checkpoint_files(path) if path.is_dir() else [path]:
                        shutil.copyfile(file, scratch / home / file.name)
                    files[spec.name][setting] = (home if path.is_dir() else home / path.name).as_posix()
            (scratch / MANIFEST).write_bytes(json_bytes(self.record | {"files": files}))

    def _jobs(self, spec: Spec) -> list[str]:
        return self.record["members"][spec.name]["jobs"]


def _targets(record: dict[str, Any], competition: Competition, toml: Path) -> dict[str, Task]:
    return stored_tasks(record["schema"], competition.text[0], toml)


def _specs(record: dict[str, Any], tasks: dict[str, Task], models: Path, find: Any) -> list[Spec]:
    """The members that the rules use, with their settings as they were then. `find` gives a member's files."""
    used = {member for summary in record["targets"].values() for member in Rule.of(summary).members()}
    specs = []
    for name in sorted(used):
        member = record["members"][name]
        if not member:
            raise InputError(f"The blend uses {name}, which has predictions but no models here. Blend without it.")
        for job in member["jobs"]:
            if not is_fitted(models / job):
                raise InputError(
                    f"{models / job} is missing or damaged. Remove {name}'s files from oof/ and run again."
                )
        settings = settings_class(member["settings"]["model"])(**member["settings"])
        files = find(name, settings)
        for setting, path in files.items():
            if digest_path(path) != member["digests"][setting]:
                raise InputError(f"{path} has changed since {name} was trained on it. Restore it, or run again.")
        targets = {key: its for key, its in tasks.items() if key in (settings.targets or [key])}
        specs.append(Spec(name, settings, targets, files, member["digests"]))
    return specs


def from_submission(space: Workspace, profile: str | None, members: list[str]) -> Ensemble:
    written = sorted(space.submissions.glob(f"{space.name}-*.json"))
    written = [path for path in written if store.read_record(path).get("competition") == space.name]
    path = space.submission(space.select(profile, members), ".json")
    if not path.exists() and not profile and not members and len(written) == 1:
        path = written[0]
    if not path.exists():
        raise InputError(f"{path} does not exist. Make it first, with the same options: outfold run {space.reference}")
    record = store.read_record(path)
    specs = _specs(
        record,
        _targets(record, space.competition, space.toml),
        space.models,
        lambda _, settings: find_files(space, settings),
    )
    return Ensemble(space.competition, space.toml, record, specs, space.models, space.cache)


def from_export(folder: Path) -> Ensemble:
    record, toml = store.read_record(folder / MANIFEST), folder / "competition.toml"
    specs = _specs(
        record,
        _targets(record, config.load(toml), toml),
        folder / "models",
        lambda name, _: {key: folder / its for key, its in record["files"][name].items()},
    )
    return Ensemble(config.load(toml), toml, record, specs, folder / "models", None)
