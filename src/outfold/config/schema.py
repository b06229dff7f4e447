"""What a competition's TOML file may hold. Targets have their keys in tasks/, and members in members/."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, InstanceOf, NonNegativeFloat, NonNegativeInt
from pydantic import model_validator as validator

from outfold.config.member import Member
from outfold.config.models import FOR_UNIT, MODELS, settings_class
from outfold.errors import suggest
from outfold.tasks import Task
from outfold.validation import Name, Probability, Strict, Strings


class Files(Strict):
    train: str
    test: str
    dev: str | None = None
    gold: str | None = None
    sample_submission: str | None = None
    encoding: str = "utf-8"
    quotes: bool = True
    ids: dict[
        Literal["train", "dev", "test"], str
    ] = {}  # A file's id column, where it is not `id`. "" numbers its rows.
    headers: dict[str, list[str]] = {}  # By file name: the columns of a file that has no header row.


class SideTable(Strict):
    """Columns that are looked up by `key`. Each split names its side table, which lies beside its own file."""

    key: str
    columns: Strings = Field(min_length=1)
    train: str | None = None
    dev: str | None = None
    test: str | None = None


class Folds(Strict):
    count: int = Field(default=5, ge=2)
    seed: NonNegativeInt = 0
    group: str | None = None
    column: str | None = None
    time: str | None = None

    @validator(mode="after")
    def _follows_one_column(self) -> Self:
        if self.column and self.time:
            raise ValueError("the folds follow either column or time; remove one")
        return self

    def keeps_together(self, column: str) -> bool:
        """Whether all rows with one value in that column are sure to be in one fold."""
        return self.group == column and not self.column and not self.time

    @property
    def columns(self) -> list[str]:
        """The columns of the training file that the folds depend on."""
        return [name for name in (self.group, self.column, self.time) if name]


class Profile(Strict):
    members: list[Name] = Field(min_length=1)
    protocol: Literal["folds", "folds+dev", "dev"] = "folds"
    weights: dict[str, dict[str, NonNegativeFloat]] = {}
    thresholds: dict[str, Probability] = {}


class Download(Strict):
    url: str
    sha256: str | None = None


class Competition(Strict):
    name: Name
    id: str = "id"  # Where a file lacks this default, its rows are numbered.
    text: Strings = Field(min_length=1)
    zip: bool = False
    files: Files
    side_tables: list[SideTable] = []
    folds: Folds = Folds()
    targets: dict[str, InstanceOf[Task]] = Field(min_length=1)
    members: dict[Name, Member]
    profiles: dict[Name, Profile]
    published: dict[str, dict[str, float]] = {}
    downloads: dict[str, Download] = {}
    tune: dict[Name, dict[str, Any]] = Field({}, exclude=True)  # By member and setting: what `outfold tune` searches.

    @property
    def own_files(self) -> list[str]:
        """The competition's tables, from its data's folder."""
        files = self.files
        named = {"train": files.train, "dev": files.dev, "test": files.test}
        sides = [
            Path(file).parent.joinpath(name).as_posix()
            for side in self.side_tables
            for split, file in named.items()
            if file and (name := getattr(side, split))
        ]
        return list(filter(None, [*named.values(), files.gold, files.sample_submission, *sides]))

    @property
    def label_columns(self) -> list[str]:
        return [column for task in self.targets.values() for column in task.label_columns]

    @property
    def input_columns(self) -> list[str]:
        """The columns that every file needs besides the id."""
        return [*self.text, *(column for task in self.targets.values() for column in task.input_columns)]

    @validator(mode="after")
    def _targets_fit_together(self) -> Self:
        yes_or_no = [name for name, task in self.targets.items() if task.is_condition]
        for name, task in self.targets.items():
            if task.unit != "row" and len(self.targets) > 1:
                raise ValueError(f"a {task.kind} target must be the only target")
            if {name, *task.label_columns} & {self.id, *self.input_columns, "id", "fold"}:
                raise ValueError(f"targets.{name} is also the id, the fold or a text; use another column")
            _require(f"targets.{name}.only_where", filter(None, [task.only_where]), yes_or_no)
        if len(set(self.label_columns)) < len(self.label_columns):
            raise ValueError("two targets have a column in common; give each its own")
        for name, scores in self.published.items():
            _require(f"published.{name}", scores, self.targets)
        return self

    @validator(mode="after")
    def _members_can_learn_them(self) -> Self:
        _require("tune", self.tune, self.members)
        if "blend" in self.members:
            raise ValueError("members.blend has the name that score tables give the ensemble; choose another")
        for name, member in self.members.items():
            _require(f"members.{name}.targets", member.targets or (), self.targets)
            covered = {target: self.targets[target] for target in member.targets or self.targets}
            _require(f"members.{name}.loss_weights", getattr(member, "loss_weights", ()), covered)
            _require(f"members.{name}.pseudo_labels", member.teachers(), [*self.members, *self.profiles])
            _require(f"members.{name}.distil", member.distil, [*self.members, *self.profiles])
            _require(f"members.{name}.start_from", member.starts_from(), self.members)
            stacked = [need.name for need in member.needs() if need.kind == "oofs"]
            _require(f"members.{name}.oofs", stacked, self.members)
            if (column := member.read_together_by()) and not self.folds.keeps_together(column):
                raise ValueError(
                    f"members.{name} reads the rows of one {column} together, which leaks labels unless they are in "
                    f'one fold; under [folds], set group = "{column}" and neither column nor time'
                )
            for task in covered.values():
                if not member.can_learn(task):
                    able = [
                        model
                        for model in MODELS
                        if (model, task.unit) in FOR_UNIT or settings_class(model).can_learn(task)
                    ]
                    raise ValueError(f"members.{name} cannot learn a {task.kind} target. These can: {', '.join(able)}")
            if problem := member.problem_with(list(covered.values())):
                raise ValueError(f"members.{name}: {problem}")
        return self

    @validator(mode="after")
    def _profiles_name_what_exists(self) -> Self:
        thresholded = [name for name, task in self.targets.items() if task.has_threshold]
        for name, profile in self.profiles.items():
            _require(f"profiles.{name}.weights", profile.weights, self.targets)
            _require(f"profiles.{name}.thresholds", profile.thresholds, thresholded)
            for target, weights in profile.weights.items():
                _require(f"profiles.{name}.weights.{target}", weights, profile.members)
                if not sum(weights.values()):
                    raise ValueError(f"profiles.{name}.weights.{target} needs a weight above 0")
        return self


def _require(where: str, names: Iterable[str], real: Iterable[str]) -> None:
    for name in names:
        if name not in real:
            raise ValueError(f"{where} names '{name}', which is not there. {suggest(name, real)}")
