"""A submission's saved ensemble, applied to new rows just as it was to the test rows."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from outfold import config
from outfold.config import Competition, Custom, settings_class
from outfold.config.loading import stored_tasks
from outfold.config.member import Need
from outfold.data.dataset import Rows, make_rows, read_split
from outfold.delivery.chunks import predict_members
from outfold.delivery.layout import Form, Layout
from outfold.delivery.masking import unmasked
from outfold.delivery.submission import file_bytes, make_table
from outfold.ensemble.rule import Rule, take
from outfold.errors import InputError
from outfold.files import is_writable, write
from outfold.runs import member_files, store
from outfold.runs.blend import reading
from outfold.runs.folders import check_output
from outfold.runs.job import is_fitted
from outfold.runs.member_inputs import by_id
from outfold.runs.model_factory import ModelFactory, covered
from outfold.runs.provenance import in_predicting_order
from outfold.runs.records import read_record
from outfold.runs.workspace import Workspace
from outfold.tasks import Values

MANIFEST = "ensemble.json"


@dataclass(frozen=True)
class Ensemble:
    competition: Competition  # As it was when the submission was made, but without members and profiles.
    record: dict[str, Any]  # The submission's JSON.
    factories: list[ModelFactory]
    models: Path
    cache: Path | None  # None: a temporary folder, where this one cannot be written to.
    protected: list[Path]  # What no output may replace.

    def jobs(self, factory: ModelFactory) -> list[str]:
        return self.record["members"][factory.name]["jobs"]

    def rows_of(self, table: pd.DataFrame) -> Rows:
        """The rows of a `table` from `read_split`. A missing column shows here, before any model runs."""
        rows = make_rows(self.competition, table, self.competition.targets, labelled=False)
        for factory in self.factories:
            factory.texts(rows)
        return rows

    def form(self, rows: Rows) -> Form:
        """The submission's own form, with these rows in their order."""
        return Form(Layout(**self.record["layout"]), self.competition.targets, list(range(len(rows))), list(rows.ids))

    def answers(self, rows: Rows) -> Values:
        """The members see a chunk of rows at a time. The rules see all at once, as a user's post-processing expects."""
        folders = {factory.name: [self.models / job for job in self.jobs(factory)] for factory in self.factories}
        predictions = take(predict_members(self.factories, folders, by_id(rows), self.cache), np.argsort(rows.order))
        return {
            name: Rule.of(self.record["targets"][name]).answers(task, predictions, rows.inputs)
            for name, task in self.competition.targets.items()
        }

    def submission(self, rows: Rows, form: Form) -> pd.DataFrame:
        answers = {name: own[np.array(form.order)] for name, own in self.answers(rows).items()}
        return make_table(form.layout, form.targets, answers, form.ids, rows.inputs.iloc[form.order])

    def predict(self, table: pd.DataFrame) -> pd.DataFrame:
        """The submission's table for the rows of `table`, which is as `read_split` gives it."""
        rows = self.rows_of(table)
        return self.submission(rows, self.form(rows))

    def write_predictions(self, file: Path, output: Path) -> None:
        used = [member_files.carried(*item)[0] for factory in self.factories for item in factory.files.items()]
        code = [own.source for task in self.competition.targets.values() for own in task.own_functions().values()]
        sides = [file.parent / side.test for side in self.competition.side_tables if side.test]
        check_output(
            output, [file, *sides, *self.protected, *code, *(path for files in used for path in files.values())]
        )
        table = self.predict(read_split(self.competition, file))
        write(output, file_bytes(Layout(**self.record["layout"]), table))


def from_submission(space: Workspace, profile: str | None, members: list[str]) -> Ensemble:
    records = {path: read_record(path) for path in sorted(space.submissions.glob(f"{space.name}-*.json"))}
    finished = [path for path, own in records.items() if own.get("competition") == space.name and "targets" in own]
    path = space.submission(space.select(profile, members), ".json")
    if not path.exists() and not profile and not members and len(finished) == 1:
        path = finished[0]
    if path not in finished:
        problem = "is not that of a finished submission" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Make it first, with the same options: outfold run {space.reference}")
    record = records[path]
    if "reading" not in record:
        _require_same_data(space, record, path)
    competition = _competition(record, record.get("reading") or reading(space.competition), space.toml)

    def find(name: str, need: Need) -> Path:
        if need.setting != "backbone" or not (pretrained := record["members"][name].get("pretrained")):
            return member_files.find(space, need, True)
        _require_fitted(space.models / pretrained["job"], name)  # The backbone that it trained further on the texts.
        return space.models / pretrained["job"]

    factories = _factories(record, competition, path, space.models, find)
    cache = space.cache if is_writable(space.cache) else None
    return Ensemble(competition, record, factories, space.models, cache, space.protected())


def from_export(folder: Path) -> Ensemble:
    folder, path = folder.absolute(), folder / MANIFEST
    if "files" not in (record := read_record(path)):
        raise InputError(f"{path} is damaged. Export the folder again.")
    own = ("competition.toml", "predict.py", "outfold", "models", "files")
    protected = [path, *(folder / name for name in own), *folder.glob("*-metadata.json"), *folder.glob("*.ipynb")]
    folder = unmasked(folder)
    toml = folder / "competition.toml"  # Only release 0.2.0 exported one.
    competition = _competition(record, record.get("reading") or reading(config.load(toml)), toml)
    factories = _factories(
        record, competition, path, folder / "models", lambda name, need: folder / record["files"][name][need.setting]
    )
    return Ensemble(competition, record, factories, folder / "models", None, protected)


def _require_same_data(space: Workspace, record: dict[str, Any], path: Path) -> None:
    """Release 0.2.0 did not note the text columns. Today's are right if the members' data is still the same."""
    has_files = space.has_data() and (space.folder / space.competition.files.test).exists()
    for name, member in record["members"].items():
        own = read_record(store.paths(space, name)["record"])
        comparable = own and own["hash"] == member.get("hash") and has_files
        if comparable and own["data"] != store.data_key(space, own["protocol"], own["settings"]):
            raise InputError(f"The data or its columns have changed since {path}. Run: outfold run {space.reference}")


def _competition(record: dict[str, Any], settings: dict[str, Any], toml: Path) -> Competition:
    targets = stored_tasks(record["schema"], settings["text"][0], toml)
    for task in targets.values():
        function = task.own_functions().get("postprocess")
        if function and record.get("functions", {}).get(function.reference, function.digest) != function.digest:
            raise InputError(f"{function.source} has changed since the blend was tuned. Restore it, or run again.")
    return Competition(**settings, targets=targets, members={}, profiles={})


def _require_fitted(folder: Path, member: str) -> None:
    if not is_fitted(folder):
        raise InputError(f"{folder} is missing or damaged. Remove {member}'s files from oof/ and run again.")


def _factories(
    record: dict[str, Any], competition: Competition, path: Path, models: Path, find: Callable[[str, Need], Path]
) -> list[ModelFactory]:
    """The members that the rules use, as they were then. `path` is the record's, and `find` gives a member's file."""
    used = {member for summary in record["targets"].values() for member in Rule.of(summary).members()}
    factories = []
    for name in in_predicting_order(sorted(used), record["members"]):
        if not (member := record["members"][name]):
            raise InputError(f"The blend uses {name}, which has predictions but no models here. Blend without it.")
        for job in member["jobs"]:
            _require_fitted(models / job, name)
        settings = settings_class(member["settings"]["model"])(**member["settings"])
        code = [Need("code", settings.model, member_files.SOURCE)] if isinstance(settings, Custom) else []
        needs = [Need(*need) for need in member.get("needs", settings.needs() + code)]
        files = {need.setting: find(name, need) for need in needs if need.setting}
        for setting, file in files.items():
            if not member_files.is_unchanged(setting, file, member, path.stat().st_mtime):
                what = f"{file}, or a module that it imports," if setting == member_files.SOURCE else file
                raise InputError(f"{what} has changed since {name} was trained on it. Restore it, or run again.")
        targets = covered(competition.targets, settings)
        factories.append(ModelFactory(name, settings, needs, targets, competition.text[0], files, member["digests"]))
    return factories
