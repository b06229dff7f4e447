"""The settings that every member has, and what a member needs in order to train."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from pydantic import ConfigDict, Field, NonNegativeInt

from outfold.tasks.base import Task, Unit
from outfold.validation import Strict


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

    model: str
    targets: list[str] | None = Field(None, min_length=1)
    seeds: list[NonNegativeInt] = Field([0], min_length=1)
    clean: Literal["none", "ekphrasis", "stopwords", "spelling"] = "none"
    lowercase: bool = False
    shorten_repeats: bool = False
    drop_duplicates: bool = False
    glove: str = "glove"

    @classmethod
    def can_learn(cls, task: Task) -> bool:
        return task.unit in cls.units

    def problem_with(self, tasks: Sequence[Task]) -> str | None:
        """Why these settings do not suit these targets, with the remedy."""
        return None

    def backbones(self) -> dict[str, str]:
        """The settings that name a checkpoint."""
        return {}

    def data_files(self) -> dict[str, str]:
        """The settings that name a data file."""
        return {"glove": self.glove} if self.clean == "spelling" else {}

    def extras(self) -> set[str]:
        """The optional parts of the package that this member needs."""
        return set() if self.clean == "none" else {"cleaning"}

    def teachers(self) -> list[str]:
        """The members or profiles whose predictions it learns from."""
        return []


class Custom(Member):
    """A user's own class, as `model = "module:Class"`. The class checks the other keys."""

    model_config = ConfigDict(extra="allow")
    units = ("row", "option", "token")
