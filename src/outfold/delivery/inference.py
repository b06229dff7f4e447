"""A submission's saved ensemble: predicting new rows, and exporting it."""

import shutil
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from outfold import console
from outfold.backbones.hub import checkpoint_files
from outfold.config import schema as config
from outfold.config.member import settings_class
from outfold.config.schema import Competition, Target
from outfold.data.dataset import make_rows, read_file
from outfold.delivery.submission import Layout, make_table
from outfold.errors import InputError
from outfold.files import atomic, json_bytes, write
from outfold.runs import store
from outfold.runs.blend import rule_of
from outfold.runs.job import Features, is_fitted, make_split, predict
from outfold.runs.spec import Spec, digest_path, find_files
from outfold.runs.workspace import Workspace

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
        targets = _targets(self.record)
        rows = make_rows(self.competition, read_file(self.competition, file), targets, labelled=False)
        split, back = make_split(rows.ids.to_numpy(), rows.texts, rows.hashes, rows.order), np.argsort(rows.order)
        predictions = {}
        with nullcontext(self.cache) if self.cache else tempfile.TemporaryDirectory() as cache:
            features = Features(Path(cache))
            for spec in self.specs:
                items, folds = features.of(spec, split), []  # One pass over the frozen layers serves all folds.
                with console.progress(spec.name, len(self._jobs(spec))) as advance:
                    for job in self._jobs(spec):
                        model = spec.model(features.cache)
                        model.load(self.models / job)
                        folds.append(predict(model, items))
                        advance(1)
                predictions[spec.name] = {name: np.mean([its[name] for its in folds], 0)[back] for name in spec.targets}
        answers = {
            name: rule_of(self.record["targets"][name]).answers(name, its, predictions) for name, its in targets.items()
        }
        write(output, store.csv_bytes(make_table(Layout(**self.record["layout"]), rows.ids, answers, targets)))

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


def _targets(record: dict[str, Any]) -> dict[str, Target]:
    return {name: Target(**target) for name, target in record["schema"].items()}


def _specs(record: dict[str, Any], models: Path, find: Any) -> list[Spec]:
    """The members that the rules use, with their settings as they were then. `find` gives a member's files."""
    used = {member for summary in record["targets"].values() for member in rule_of(summary).members()}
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
        targets = {key: its for key, its in _targets(record).items() if key in (settings.targets or [key])}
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
    specs = _specs(record, space.models, lambda _, settings: find_files(space, settings))
    return Ensemble(space.competition, space.toml, record, specs, space.models, space.cache)


def from_export(folder: Path) -> Ensemble:
    record, toml = store.read_record(folder / MANIFEST), folder / "competition.toml"
    specs = _specs(
        record, folder / "models", lambda name, _: {key: folder / its for key, its in record["files"][name].items()}
    )
    return Ensemble(config.load(toml), toml, record, specs, folder / "models", None)
