"""A competition's TOML file, validated."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, ValidationError
from pydantic import model_validator as validator

from outfold.config.member import FOR_CHOICE, MODELS, Member, Strict, settings_class
from outfold.errors import InputError, suggest

BUILT_IN = Path(__file__).parents[1] / "competitions"
_LABEL_METRICS = ("accuracy", "f1", "macro_f1", "mcc")
METRICS_FOR = {
    "binary": (*_LABEL_METRICS, "auc", "log_loss"),
    "multiclass": ("accuracy", "macro_f1", "mcc", "auc", "log_loss"),
    "regression": ("rmse", "mae", "pearson", "spearman", "qwk"),
    "choice": ("accuracy", "log_loss"),
}
Name = Annotated[str, Field(pattern=r"^\w[\w.+-]{0,99}$")]  # It becomes part of a file name.
Strings = Annotated[
    list[str], BeforeValidator(lambda value: [str(item) for item in (value if isinstance(value, list) else [value])])
]
Checked = TypeVar("Checked", bound=BaseModel)


class Target(Strict):
    kind: Literal["binary", "regression", "multiclass", "choice"]
    metric: str
    range: tuple[float, float] | None = None
    classes: Strings = []  # Filled from the training labels when left out.
    options: Strings = []
    only_where: str | None = None
    thresholds: list[Annotated[float, Field(ge=0, le=1)]] = []

    @validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.metric not in METRICS_FOR[self.kind]:
            raise ValueError(
                f"'{self.metric}' is not a metric of a {self.kind} target. "
                + ('Use kind = "regression".' if self.metric == "qwk" else suggest(self.metric, METRICS_FOR[self.kind]))
            )
        if self.range and (self.kind != "regression" or self.range[0] >= self.range[1]):
            raise ValueError("range = [lowest, highest] is for a regression target")
        if (self.kind == "choice") != bool(self.options):
            raise ValueError("a choice target, and no other kind, needs options = [the columns that hold them]")
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("classes must all differ")
        if self.kind == "binary" and len(self.classes) not in (0, 2):
            raise ValueError("a binary target has classes = [negative, positive]")
        return self

    @property
    def has_columns(self) -> bool:
        """Whether a prediction is one probability for each class, not one number."""
        return self.kind in ("multiclass", "choice")

    def columns(self, name: str) -> list[str]:
        if not self.has_columns:
            return [f"pred_{name}"]
        return [f"pred_{name}_{i if self.kind == 'choice' else label}" for i, label in enumerate(self.classes)]


class Files(Strict):
    train: str
    test: str
    dev: str | None = None
    gold: str | None = None
    sample_submission: str | None = None
    encoding: str = "utf-8"
    quotes: bool = True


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

    @property
    def columns(self) -> list[str]:
        """The columns of the training file that the folds depend on."""
        return [name for name in (self.group, self.column, self.time) if name]


class Profile(Strict):
    members: list[Name] = Field(min_length=1)
    protocol: Literal["folds", "folds+dev", "dev"] = "folds"
    weights: dict[str, dict[str, NonNegativeFloat]] = {}
    thresholds: dict[str, Annotated[float, Field(ge=0, le=1)]] = {}


class Download(Strict):
    url: str
    sha256: str | None = None


class Competition(Strict):
    name: Name
    id: str
    text: Strings = Field(min_length=1)
    zip: bool = False
    files: Files
    folds: Folds = Folds()
    targets: dict[str, Target] = Field(min_length=1)
    members: dict[Name, Member]
    profiles: dict[Name, Profile]
    published: dict[str, dict[str, float]] = {}
    downloads: dict[str, Download] = {}

    @property
    def choice(self) -> Target | None:
        return next((target for target in self.targets.values() if target.kind == "choice"), None)

    @validator(mode="after")
    def _names_exist(self) -> Self:
        def known(where: str, names: Any, real: Any) -> None:
            for name in names:
                if name not in real:
                    raise ValueError(f"{where} names '{name}', which is not there. {suggest(name, real)}")

        if self.choice and len(self.targets) > 1:
            raise ValueError("a choice must be the only target")
        for name, target in self.targets.items():
            if name in (self.id, *self.text, "id", "fold"):
                raise ValueError(f"targets.{name} is also the id, the fold or a text; use another column")
            binary = [other for other, its in self.targets.items() if its.kind == "binary"]
            known(f"targets.{name}.only_where", filter(None, [target.only_where]), binary)
        if "blend" in self.members:
            raise ValueError("members.blend has the name that score tables give the ensemble; choose another")
        for name, member in self.members.items():
            known(f"members.{name}.targets", member.targets or (), self.targets)
            covered = member.targets or list(self.targets)
            known(f"members.{name}.loss_weights", getattr(member, "loss_weights", ()), covered)
            known(f"members.{name}.pseudo_labels", member.teachers(), [*self.members, *self.profiles])
            for kind in {self.targets[target].kind for target in covered} - set(member.kinds):
                able = ", ".join(model for model, its in MODELS.items() if kind in its.kinds)
                raise ValueError(f"members.{name} cannot learn a {kind} target. These models can: {able}")
        for name, profile in self.profiles.items():
            known(f"profiles.{name}.weights", profile.weights, self.targets)
            cut = [key for key, its in self.targets.items() if its.kind == "binary" and its.metric in _LABEL_METRICS]
            known(f"profiles.{name}.thresholds", profile.thresholds, cut)
            for target_name, weights in profile.weights.items():
                known(f"profiles.{name}.weights.{target_name}", weights, profile.members)
                if not sum(weights.values()):
                    raise ValueError(f"profiles.{name}.weights.{target_name} needs a weight above 0")
        for name, scores in self.published.items():
            known(f"published.{name}", scores, self.targets)
        return self


def built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def find(competition: str) -> Path:
    if competition in built_in_names():
        return BUILT_IN / f"{competition}.toml"
    if Path(competition).is_file():
        return Path(competition).absolute()
    remedy = suggest(competition, built_in_names())
    raise InputError(f"'{competition}' is neither a TOML file nor a built-in competition. {remedy}")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None


def load(path: Path) -> Competition:
    raw = read_toml(path)
    if (base := raw.pop("extends", None)) is not None:
        if base not in built_in_names():
            raise InputError(f"{path}: extends = '{base}' is not built in. {suggest(str(base), built_in_names())}")
        raw = _merge(read_toml(find(base)), raw)
    for key in ("files", "folds", "targets", "members", "profiles"):
        if not isinstance(raw.get(key, {}), dict):
            raise InputError(f"{path}: {key} must be a table, written [{key}].")
    for key, kind in (("files", Files), ("folds", Folds)):
        raw[key] = validate(kind, raw.get(key, {}), path, key)
    raw["targets"] = {
        name: validate(Target, value, path, f"targets.{name}") for name, value in raw.get("targets", {}).items()
    }
    choice = any(target.kind == "choice" for target in raw["targets"].values())
    members = raw.get("members") or {"tfidf": {"model": "linear"}}
    raw["members"] = {name: _member(name, members, choice, path) for name in members}
    raw["profiles"] = {
        name: validate(Profile, {"members": value} if isinstance(value, list) else value, path, f"profiles.{name}")
        for name, value in (raw.get("profiles") or {"quick": list(members)}).items()
    }
    return validate(Competition, raw, path, "")


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both else value
    return merged


def _member(name: str, members: Mapping[str, Any], choice: bool, path: Path) -> Member:
    values: dict[str, Any] = {"like": name}
    seen = []
    while (parent := values.pop("like", None)) is not None:
        if parent in seen:
            raise InputError(f"{path}: members.{name}.like goes round in a circle. Remove one of its links.")
        if not isinstance(parent, str) or not isinstance(members.get(parent), dict):
            raise InputError(f"{path}: [members.{parent}] is not a table there. {suggest(str(parent), members)}")
        seen.append(parent)
        values = members[parent] | values
    model = str(values.get("model", ""))
    if ":" not in model and model not in MODELS:
        raise InputError(f"{path}: members.{name}.model is '{model}', not a kind of model. {suggest(model, MODELS)}")
    if choice:
        values |= FOR_CHOICE.get(model, {})
    return validate(settings_class(values["model"]), values, path, f"members.{name}")


def validate(kind: type[Checked], values: Any, path: Path, section: str) -> Checked:
    """Check one table, and turn its first fault into a message."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        # A misspelt key also shows as a missing one; the misspelling is the cause.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    key = ".".join(filter(None, [section, *(str(part) for part in fault["loc"] if part != "[key]")]))
    if fault["type"] == "extra_forbidden":
        raise InputError(f"{path}: {key} is not a setting. {suggest(str(fault['loc'][-1]), kind.model_fields)}")
    if fault["type"] == "missing":
        raise InputError(f"{path}: {key} is missing. Add it.")
    if fault["type"] == "string_pattern_mismatch":
        raise InputError(f"{path}: {key} becomes a file name. Use only letters, digits and . _ + -")
    message = fault["msg"].removeprefix("Value error, ")
    given = "" if fault["type"] == "value_error" else f" (it is {fault['input']!r})"
    raise InputError(f"{path}: {key + ': ' if key else ''}{message}{given}")
