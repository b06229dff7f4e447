"""The settings that every member has, and what a member needs in order to train."""

from collections.abc import Sequence
from string import Formatter
from typing import ClassVar, Literal, NamedTuple, Self

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from outfold.tasks.base import Task, Unit
from outfold.validation import Probability, Strict, Strings

# For each optional library, the extra of this package that installs it.
EXTRA_OF = {
    "accelerate": "decoder",
    "bitsandbytes": "decoder",
    "ekphrasis": "cleaning",
    "keras": "bilstm",
    "lightgbm": "lightgbm",
    "peft": "decoder",
    "simpletransformers": "simpletransformers",
    "symspellpy": "cleaning",
}


class Need(NamedTuple):
    """One thing that must be there before a member can train."""

    # A column of the data or a file of more rows; another member's predictions as labels, its OOFs as features, or
    # its fold models; or something on disk that it needs to predict too.
    kind: Literal["column", "rows", "predictions", "oofs", "models", "backbone", "file", "code"]
    name: str
    setting: str = ""  # For what is on disk: its key in `Context.files`.


def template_columns(template: str) -> list[str]:
    """The columns in one entry of `text`, which is a column's name or a template such as "{anchor} in {context}"."""
    if "{" not in template:
        return [template]
    return [column for _, column, _, _ in Formatter().parse(template) if column is not None]


class Member(Strict):
    """The keys of a `[members.<name>]` table. Derive from it to declare and check the keys of your own model.

    Example:
        class Length(outfold.Model):
            class Settings(outfold.Member):
                degree: int = 2
    """

    implementation: ClassVar[str] = ""  # The model of a built-in member, as `module:Class`.
    version: ClassVar[int] = 1  # Raise it when the same settings start to give another model.
    units: ClassVar[tuple[Unit, ...]] = ("row",)  # What it can score.
    reads_columns: ClassVar[bool] = False  # Whether its model uses `numeric`, `categorical` and `columns`.
    may_be_constant: ClassVar[bool] = False  # Whether one answer for all rows is a finding, and not a collapse.

    model: str
    targets: list[str] | None = Field(None, min_length=1)
    seeds: list[NonNegativeInt] = Field([0], min_length=1)
    clean: Literal["none", "ekphrasis", "stopwords", "spelling"] = "none"
    lowercase: bool = False
    shorten_repeats: bool = False
    drop_duplicates: bool = False
    glove: str = "glove"
    text: Strings = []  # Left out, it is the competition's.
    numeric: Strings = []
    categorical: Strings = []
    columns: Strings = []
    weight_column: str | None = None
    weight_power: float = 1.0
    balance_classes: bool = False
    extra_data: Strings = []
    unlabelled: Strings = []
    pseudo_labels: list[str] | str = []
    distil: Strings = []
    distil_share: Probability = 0.5
    mlm_steps: NonNegativeInt = 0
    mlm_batch_size: PositiveInt = 32
    mlm_lr: PositiveFloat = 5e-5
    predict_folds: PositiveInt | None = None

    @field_validator("text")
    @classmethod
    def _templates_name_columns(cls, templates: list[str]) -> list[str]:
        for template in templates:
            if not (columns := template_columns(template)) or not all(columns):
                raise ValueError(f'"{template}" must name its columns, as in "{{title}}: {{body}}"')
        return templates

    @model_validator(mode="after")
    def _more_data_has_a_use(self) -> Self:
        if self.pseudo_labels and self.distil:
            raise ValueError("distil does all that pseudo_labels does; remove one")
        if self.unlabelled and not (self.pseudo_labels or self.distil or self.mlm_steps):
            raise ValueError("unlabelled rows need pseudo_labels, distil or mlm_steps; add one")
        return self

    def needs(self) -> list[Need]:
        """All that it depends on besides the rows. This list orders training, and says what export and Ray carry."""
        in_texts = [column for template in self.text for column in template_columns(template)]
        together = filter(None, [self.read_together_by()])
        columns = dict.fromkeys([*in_texts, *self.numeric, *self.categorical, *self.columns, *together])
        return [
            *(Need("column", column) for column in columns),
            *(Need("rows", name) for name in (*self.extra_data, *self.unlabelled)),
            *(Need("predictions", name) for name in (*self.teachers(), *self.distil)),
            *(Need("models", name) for name in self.starts_from()),
            *(Need("file", name, setting) for setting, name in self.data_files().items()),
            *(Need("backbone", name, setting) for setting, name in self.backbones().items()),
        ]

    @classmethod
    def can_learn(cls, task: Task) -> bool:
        return task.unit in cls.units

    def problem_with(self, tasks: Sequence[Task]) -> str | None:
        """Why these settings do not suit these targets, with the remedy."""
        return None

    def read_together_by(self) -> str | None:
        """The column, if there is one, whose rows with one value its model must be given together."""
        return None

    def backbones(self) -> dict[str, str]:
        """The settings that name a checkpoint."""
        return {}

    def data_files(self) -> dict[str, str]:
        """The settings that name a data file."""
        return {"glove": self.glove} if self.clean == "spelling" else {}

    def libraries(self) -> set[str]:
        """The optional libraries that this member imports. Each is a key of EXTRA_OF."""
        return set() if self.clean == "none" else {"ekphrasis", "symspellpy"}

    def teachers(self) -> list[str]:
        """The members or profiles whose predictions it learns from."""
        return [self.pseudo_labels] if isinstance(self.pseudo_labels, str) else self.pseudo_labels

    def starts_from(self) -> list[str]:
        """The members whose model of the same fold it reads while it trains, through `Training.starts_from`."""
        return []


class Custom(Member):
    """A user's own class, as `model = "module:Class"`. The class checks the other keys."""

    model_config = ConfigDict(extra="allow")
    units = ("row", "option", "token")
    reads_columns = True
