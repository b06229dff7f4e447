"""A member with everything that its model is built from. Built-in models and users' classes take the same path."""

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from outfold.config import Custom, Member
from outfold.config.member import EXTRA_OF, Need
from outfold.data.cleaning import clean_texts
from outfold.data.dataset import Rows
from outfold.data.text import Text
from outfold.errors import InputError, suggest
from outfold.files import digest
from outfold.members.base import Context, Model
from outfold.own_code import load_module
from outfold.runs import member_files
from outfold.runs.member_files import SOURCE
from outfold.runs.member_inputs import check_inputs, member_texts
from outfold.runs.records import read_record
from outfold.runs.row_weights import check_weights
from outfold.runs.workspace import Workspace
from outfold.tasks import Task
from outfold.training.recipe import Recipe
from outfold.validation import validate

# Settings that choose jobs or rows, whose hashes cover them.
_CHOOSE_JOBS = {
    "seeds",
    "targets",
    "text",
    "weight_column",
    "weight_power",
    "extra_data",
    "unlabelled",
    "predict_folds",
}
_CHOOSE_JOBS |= {"distil", "mlm_steps", "mlm_batch_size", "mlm_lr"}
# Built-in settings that name files or other members, or that only change the speed.
_NOT_IDENTITY = {"pseudo_labels", "compile", "gradient_checkpointing", "backbone", "scorer", "glove", "knowledge"}
_NOT_IDENTITY |= {"start_from", "oofs"}


@dataclass(frozen=True)
class ModelFactory:
    name: str
    settings: Member
    needs: list[Need]
    targets: dict[str, Task]
    first_column: str  # The competition's first text.
    files: dict[str, Path]  # By setting: the needs that are on disk.
    digests: dict[str, str]
    noted: dict[str, Any] = field(default_factory=dict)  # What its record keeps for a later `make_factory`.

    @cached_property
    def identity(self) -> str:
        """Leaves out defaults, so that a release with a new setting keeps the names of finished jobs."""
        skipped = _CHOOSE_JOBS | (set(self.digests) if isinstance(self.settings, Custom) else _NOT_IDENTITY)
        settings = self.settings.model_dump(mode="json", exclude_defaults=True, exclude=skipped)
        targets = [task.identity for task in self.targets.values()]
        return digest(settings, self.settings.version, targets, self.digests)

    @property
    def may_use_gpu(self) -> bool:
        return isinstance(self.settings, Custom | Recipe) or bool(self.needed("backbone"))

    def needed(self, kind: str) -> list[str]:
        return [need.name for need in self.needs if need.kind == kind]

    def texts(self, rows: Rows) -> list[Text]:
        """The rows as this member reads them, before cleaning."""
        return member_texts(self.settings, self.needed("column"), rows, self.first_column)

    def clean(self, texts: Sequence[Text], cache: Path) -> Sequence[Text]:
        glove = (self.files["glove"], self.digests["glove"]) if self.settings.clean == "spelling" else None
        return clean_texts(texts, self.settings, cache, glove)

    def check(self, cache: Path) -> None:
        """Raise InputError for whatever would stop it from training."""
        for library in sorted(self.settings.libraries()):
            if not importlib.util.find_spec(library):
                raise InputError(
                    f'It needs {library}. In the outfold folder, run: pip install ".[{EXTRA_OF[library]}]"'
                )
        self.model(cache).check()

    def model(self, cache: Path) -> Model:
        """A new, unfitted model."""
        context = Context(self.targets, self.files, self.digests, cache)
        if not isinstance(self.settings, Custom):
            return resolve_name(self.settings.implementation)(self.settings, context)
        kind = _own_class(self.settings, self.files[SOURCE], self.digests[SOURCE])
        return kind(_own_settings(kind, self.name, self.settings, self.files[SOURCE]), context)


def make_factory(space: Workspace, name: str, download: bool = True) -> ModelFactory:
    """Without `download`, a file that is not on this machine is taken to be as the member's record has it."""
    settings, records = space.competition.members[name], _records(space, name)
    record = records[0][0]
    files: dict[str, Path] = {}
    digests: dict[str, str] = {}
    contents: dict[str, str] = {}

    def add(need: Need) -> None:
        setting = need.setting
        try:
            files[setting] = member_files.find(space, need, download)
        except InputError:
            if download or not _was_named(need, record):
                raise
            digests[setting] = record["digests"][setting]
            contents[setting] = record.get("contents", digests)[setting]
            return
        # Another member's record may know a backbone, whose layer cache they then share.
        digests[setting] = member_files.job_digest(setting, files[setting], records[: 1 if setting == SOURCE else None])
        contents[setting] = member_files.content_digest(setting, files[setting])

    noted: dict[str, Any] = {"contents": contents}
    needs, code = settings.needs(), []
    if isinstance(settings, Custom):
        add(source := Need("code", settings.model, SOURCE))
        declared = noted["declared"] = _declared(space, name, files.get(SOURCE), digests[SOURCE], record)
        settings = settings.model_copy(update=declared["defaults"])
        needs, code = [Need(*need) for need in declared["needs"]], [source]
    for need in needs:
        if need.setting:
            add(need)
    targets = covered(space.data.targets, settings)
    check_inputs(settings, targets.values(), space.competition.text[0])
    check_weights(settings, targets)
    noted["needs"] = [list(need) for need in needs + code]
    return ModelFactory(name, settings, needs + code, targets, space.competition.text[0], files, digests, noted)


def covered(targets: Mapping[str, Task], settings: Member) -> dict[str, Task]:
    """The targets that a member with these settings learns."""
    for name in settings.targets or ():
        if name not in targets:
            raise InputError(f"Its targets name '{name}', which is not there. {suggest(name, targets)}")
    return {name: task for name, task in targets.items() if name in (settings.targets or targets)}


def _records(space: Workspace, name: str) -> list[tuple[dict[str, Any], float]]:
    """The stored members' records, each with the time it was written. The one of `name` is first, even if empty."""
    paths = [space.oof / f"{member}.json" for member in dict.fromkeys([name, *space.stored_members()])]
    return [(read_record(path), path.stat().st_mtime if path.exists() else 0.0) for path in paths]


def _was_named(need: Need, record: Mapping[str, Any]) -> bool:
    in_settings = record.get("settings", {}).get("model" if need.kind == "code" else need.setting) == need.name
    return need.setting in record.get("digests", {}) and (in_settings or list(need) in record.get("needs", []))


def _declared(space: Workspace, name: str, source: Path | None, code: str, record: Mapping[str, Any]) -> dict[str, Any]:
    """What a user's `Settings` class adds to the TOML's keys: its defaults for the common settings, and its needs.

    The record remembers them, so that blending need not import the module, and torch with it.
    """
    written = space.competition.members[name]
    key = digest(code, written.model_dump(mode="json", exclude_unset=True))
    if record.get("declared", {}).get("key") == key:
        return record["declared"]
    own = _own_settings(_own_class(written, source, code), name, written, source) if source else written
    if problem := own.problem_with(list(covered(space.data.targets, own).values())):
        raise InputError(problem)
    defaults = {
        each: getattr(own, each) for each in Member.model_fields if getattr(own, each) != getattr(written, each)
    }
    return {"key": key, "defaults": defaults, "needs": [list(need) for need in own.needs()]}


def _own_class(settings: Member, source: Path, code: str) -> type[Model]:
    name = settings.model.rpartition(":")[2]
    kind = getattr(load_module(source, code), name, None)
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise InputError(f"{source} has no class {name} that derives from outfold.Model. Define it there.")
    return kind


def _own_settings(kind: type[Model], name: str, settings: Member, source: Path) -> Member:
    return validate(kind.Settings, settings.model_dump(exclude_unset=True), source, f"members.{name}")
