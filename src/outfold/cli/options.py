"""The arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from outfold.runs.workspace import Workspace

ABOUT = "A built-in name (hahackathon, dream, sample, sample-dream) or a TOML file."
Competition = Annotated[str, typer.Argument(help=ABOUT)]
Profile = Annotated[str | None, typer.Option(help="Default: quick, or full on a GPU.")]
Members = Annotated[str, typer.Option(help="A,B: these members only, under a submission name of their own.")]
Input = Annotated[Path | None, typer.Option(help="Holds a folder for each competition. Default: <workdir>/input.")]
Workdir = Annotated[Path, typer.Option(help="Where folds/, oof/, models/ and submissions/ go.")]
Ray = Annotated[str | None, typer.Option(metavar="[ADDRESS]", help="Run the jobs on Ray; alone, on a local cluster.")]


def names(listed: str) -> list[str]:
    """The names in an option such as `--members a,b`."""
    return [name.strip() for name in listed.split(",") if name.strip()]


def open_space(competition: str, workdir: Path, input: Path | None) -> "Workspace":
    from outfold.runs.workspace import Workspace

    return Workspace(competition, workdir, input)
