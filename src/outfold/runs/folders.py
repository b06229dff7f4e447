"""Where a competition's files live, and which of them a command may replace."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from outfold import config
from outfold.config import Competition
from outfold.config.loading import from_tables
from outfold.errors import InputError
from outfold.files import files_in, locked


class Folders:
    """The folders that a competition reads and writes.

    Args:
        competition: A built-in name or a TOML file.
        workdir: Where folds/, oof/, models/ and submissions/ go.
        input: The folder that holds the data, if it is not in the usual place.
        tables: What the TOML file would hold. With these, the file need not exist.
    """

    def __init__(
        self,
        competition: str | Path,
        workdir: Path | str = ".",
        input: Path | str | None = None,
        *,
        tables: Mapping[str, Any] | None = None,
    ) -> None:
        self.reference = str(competition)
        self.toml = config.find(self.reference) if tables is None else Path(competition).absolute()
        self.tables = config.read_toml(self.toml) if tables is None else tables
        self.competition: Competition = from_tables(self.tables, self.toml)
        self.name, self.root = self.competition.name, Path(workdir).absolute()
        self.input = Path(input).absolute() if input else self.root / "input"
        self._input_given = input is not None
        self.folds_file = self.root / "folds" / f"{self.name}.csv"
        self.oof, self.models = self.root / "oof" / self.name, self.root / "models" / self.name
        self.cache, self.submissions = self.root / "models" / ".cache", self.root / "submissions"

    @cached_property
    def folder(self) -> Path:
        """Where the data is."""
        tables = self.tables
        if self.toml in config.BUILT_INS.values() or ("extends" in tables and "train" not in tables.get("files", {})):
            base = tables.get("extends", self.name)
            sample = config.BUILT_INS[base].with_suffix("")
            return sample if sample.is_dir() else self.input / base
        if not self._input_given:
            return self.toml.parent
        nested = self.input / self.name
        return self.input if not nested.is_dir() and (self.input / self.competition.files.train).exists() else nested

    def has_data(self) -> bool:
        return (self.folder / self.competition.files.train).is_file()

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

    def stored_members(self) -> list[str]:
        """The members that have an OOF file, current or not."""
        return sorted(path.name.removesuffix(".oof.csv") for path in self.oof.glob("[!.]*.oof.csv"))

    def protected(self) -> list[Path]:
        """The inputs and the stored results: what no output of a user's choosing may replace."""
        paths = [self.toml, *(self.folder / name for name in (*self.competition.own_files, "sample_submission.csv"))]
        for member in self.competition.members.values():
            for name in (*member.data_files().values(), *member.extra_data, *member.unlabelled):
                with suppress(InputError):
                    paths.append(self.data_file(name))
        return [*paths, *(self.root / name for name in ("folds", "oof", "models", "submissions", "logs"))]

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with locked(self.models / ".lock", f"Another run is working on {self.name} in {self.root}; waiting for it."):
            yield


def check_output(output: Path, protected: Iterable[Path]) -> None:
    """Refuse an output that would replace one of these files, or a file in one of these folders."""
    if output.is_dir():
        raise InputError(f"{output} is a folder. Give --output the name of a file.")
    if not output.exists():
        return
    places = [output, *output.resolve().parents, *output.parent.resolve().parents, output.parent]
    if any(path.exists() and place.samefile(path) for path in protected for place in places):
        raise InputError(f"{output} is an input file or a stored result, and would be lost. Choose another --output.")
