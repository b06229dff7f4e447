"""A competition together with the folders it reads and writes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from outfold import config
from outfold.config import Competition, Profile
from outfold.data.dataset import Dataset, Rows, load_dataset
from outfold.data.fold_files import Assignment, find_folds, write_folds
from outfold.data.groups import find_groups
from outfold.errors import InputError, suggest
from outfold.files import digest, files_in, locked


@dataclass(frozen=True)
class Selection:
    """The members of one submission, and its name."""

    name: str
    profile: Profile

    @property
    def held_out(self) -> str:
        """The split whose rows have OOF predictions."""
        return "dev" if self.profile.protocol == "dev" else "train"


class Workspace:
    def __init__(self, competition: str | Path, workdir: Path | str = ".", input: Path | str | None = None) -> None:
        self.reference, self.toml = str(competition), config.find(str(competition))
        self.competition: Competition = config.load(self.toml)
        self.name, self.root = self.competition.name, Path(workdir).absolute()
        self.input = Path(input).absolute() if input else self.root / "input"
        self._input_given = input is not None
        self.oof, self.models = self.root / "oof" / self.name, self.root / "models" / self.name
        self.cache, self.submissions = self.root / "models" / ".cache", self.root / "submissions"

    @cached_property
    def folder(self) -> Path:
        """Where the data is."""
        raw = config.read_toml(self.toml)
        if self.toml.parent == config.BUILT_IN or ("extends" in raw and "train" not in raw.get("files", {})):
            base = raw.get("extends", self.name)
            return config.BUILT_IN / base if (config.BUILT_IN / base).is_dir() else self.input / base
        if not self._input_given:
            return self.toml.parent
        nested = self.input / self.name
        return self.input if not nested.is_dir() and (self.input / self.competition.files.train).exists() else nested

    def has_data(self) -> bool:
        return (self.folder / self.competition.files.train).is_file()

    @cached_property
    def data(self) -> Dataset:
        if not self.has_data() and self.competition.downloads:
            raise InputError(
                f"{self.folder / self.competition.files.train} does not exist. Add --download to fetch it, or "
                "point --input at the folder that holds the competition's folder."
            )
        return load_dataset(self.competition, self.folder)

    @property
    def folds_file(self) -> Path:
        return self.root / "folds" / f"{self.name}.csv"

    @cached_property
    def assignment(self) -> Assignment:
        """The stored folds or, where there are none that still hold, those that `store_folds` would write."""
        return find_folds(self.folds_file, self.data, self.competition)

    def store_folds(self) -> None:
        write_folds(self.folds_file, self.assignment, self.data.train)

    @property
    def folds(self) -> np.ndarray:
        return self.assignment.folds

    def groups_of(self, split: str) -> np.ndarray:
        if split == "train":
            return self.assignment.groups
        return find_groups(self.data.splits[split], self.competition, self.assignment.near)

    def held_out(self, selection: Selection) -> tuple[Rows, np.ndarray]:
        """The rows that have OOF predictions, and the fold of each."""
        rows = self.data.splits[selection.held_out]
        return rows, self.folds if selection.held_out == "train" else np.zeros(len(rows), int)

    def data_file(self, name: str) -> Path:
        """A member's data file, beside the competition's data or in the input folder. A folder means its largest."""
        for base in (self.folder, self.toml.parent, self.input):
            path = base / Path(name).expanduser()
            if path.exists() and (files := files_in(path)):
                return max(files, key=lambda file: file.stat().st_size)
        fetchable = any(key.startswith(name) for key in self.competition.downloads)
        raise InputError(
            f"{self.input / name} is missing. {'Add --download, or put' if fetchable else 'Put'} it there."
        )

    def select(self, profile: str | None = None, members: Sequence[str] = ()) -> Selection:
        profiles = self.competition.profiles
        if profile is not None and profile not in profiles:
            raise InputError(f"{self.toml} has no profile '{profile}'. {suggest(profile, profiles)}")
        if not members:
            profile = profile or self._default_profile()
            selection = Selection(profile, profiles[profile])
        else:
            members = list(dict.fromkeys(members))
            base = profiles[profile] if profile else Profile(members=["all"])
            pinned = {target: its for target, its in base.weights.items() if set(its) <= set(members)}
            label = "+".join(sorted(members))
            label = label if len(label) <= 60 else digest(label)[:10]
            # No profile's name can hold an @.
            name = f"{profile or 'members'}@{label}"
            selection = Selection(name, base.model_copy(update={"members": members, "weights": pinned}))
        self._check(selection)
        return selection

    def _default_profile(self) -> str:
        names = list(self.competition.profiles)
        if "full" in names and _has_gpu():
            return "full"
        return "quick" if "quick" in names else names[0]

    def _check(self, selection: Selection) -> None:
        declared = self.competition.members
        if selection.profile.protocol != "folds" and not self.competition.files.dev:
            raise InputError(f"{self.toml}: the protocol '{selection.profile.protocol}' needs files.dev. Add it.")
        joined = self.stored_members()
        for name in selection.profile.members:
            if name not in declared and name not in joined:
                remedy = suggest(name, [*declared, *joined])
                raise InputError(f"{self.toml} has no member '{name}', and {self.oof} has no OOF file of it. {remedy}")
        covered = {target for name in selection.profile.members for target in self.covers(name)}
        if missing := [target for target in self.competition.targets if target not in covered]:
            raise InputError(f"None of {', '.join(selection.profile.members)} covers {missing[0]}. Add one that does.")

    def stored_members(self) -> list[str]:
        return sorted(path.name.removesuffix(".oof.csv") for path in self.oof.glob("[!.]*.oof.csv"))

    def covers(self, member: str) -> list[str]:
        wanted = getattr(self.competition.members.get(member), "targets", None)
        return [name for name in self.competition.targets if not wanted or name in wanted]

    def submission(self, selection: Selection, suffix: str) -> Path:
        return self.submissions / f"{self.name}-{selection.name}{suffix}"

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with locked(self.models / ".lock", f"Another run is working on {self.name} in {self.root}; waiting for it."):
            yield


def _has_gpu() -> bool:
    """Asked of the driver, because importing torch takes seconds."""
    import ctypes

    count = ctypes.c_int()
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return cuda.cuInit(0) == 0 and cuda.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0
