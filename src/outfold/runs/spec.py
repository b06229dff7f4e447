"""A member with everything that its model is built from."""

import importlib
import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from outfold.backbones.hub import checkpoint_files, locate
from outfold.config import Custom, Member
from outfold.data.cleaning import clean_texts
from outfold.data.text import Text
from outfold.errors import InputError
from outfold.files import digest, digest_file
from outfold.members.base import Context, Model
from outfold.own_code import find_source, load_module
from outfold.runs.workspace import Workspace
from outfold.tasks import Task
from outfold.validation import validate

_EXTRAS = {"cleaning": ("ekphrasis", "symspellpy"), "bilstm": ("keras",), "simpletransformers": ("simpletransformers",)}
# Settings that choose jobs, name files or only change the speed.
_NOT_IDENTITY = {"seeds", "targets", "pseudo_labels", "compile", "backbone", "scorer", "glove", "knowledge"}


@dataclass(frozen=True)
class Spec:
    name: str
    settings: Member
    targets: dict[str, Task]
    files: dict[str, Path]
    digests: dict[str, str]

    @cached_property
    def identity(self) -> str:
        """Leaves out defaults, so that a release with a new setting keeps the names of finished jobs."""
        skipped = {"seeds", "targets", *self.files} if isinstance(self.settings, Custom) else _NOT_IDENTITY
        settings = self.settings.model_dump(mode="json", exclude_defaults=True, exclude=skipped)
        targets = [task.identity for task in self.targets.values()]
        return digest(settings, self.settings.version, targets, self.digests)

    def clean(self, texts: Sequence[Text], cache: Path) -> Sequence[Text]:
        glove = (self.files["glove"], self.digests["glove"]) if self.settings.clean == "spelling" else None
        return clean_texts(texts, self.settings, cache, glove)

    def model(self, cache: Path) -> Model:
        """A new, unfitted model."""
        context = Context(self.targets, self.files, self.digests, cache)
        if not isinstance(self.settings, Custom):
            module, _, name = self.settings.implementation.partition(":")
            return getattr(importlib.import_module(module), name)(self.settings, context)
        source, name = self.files["source"], self.settings.model.rpartition(":")[2]
        kind = getattr(load_module(source, self.digests["source"]), name, None)
        if not (isinstance(kind, type) and issubclass(kind, Model)):
            raise InputError(f"{source} has no class {name} that derives from outfold.Model. Define it there.")
        values = self.settings.model_dump(exclude_unset=True)
        return kind(validate(kind.Settings, values, source, f"members.{self.name}"), context)


def digest_path(path: Path) -> str:
    if path.is_dir():
        return digest({file.name: digest_file(file) for file in checkpoint_files(path)})
    return digest(digest_file(path))


def find_files(space: Workspace, settings: Member) -> dict[str, Path]:
    for extra in settings.extras():
        if not all(map(importlib.util.find_spec, _EXTRAS[extra])):
            raise InputError(f'It needs the {extra} extra. In the outfold folder, run: pip install ".[{extra}]"')
    files = {setting: space.data_file(name) for setting, name in settings.data_files().items()}
    files |= {setting: locate(name, space.toml.parent) for setting, name in settings.backbones().items()}
    if isinstance(settings, Custom):
        files["source"] = find_source(settings.model, space.toml.parent)
    return files


def make_spec(space: Workspace, name: str) -> Spec:
    settings = space.competition.members[name]
    files = find_files(space, settings)
    targets = {target: space.data.targets[target] for target in space.covers(name)}
    return Spec(name, settings, targets, files, {setting: digest_path(path) for setting, path in files.items()})
