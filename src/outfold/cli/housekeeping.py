"""The commands that look after the work folder."""

from pathlib import Path
from typing import Annotated

import typer

from outfold.cli.options import ABOUT, Input, Members, Profile, Workdir, names, open_space

commands = typer.Typer()


@commands.command()
def status(
    competition: Annotated[str | None, typer.Argument(help=f"{ABOUT} Default: the built-in ones with data.")] = None,
    profile: Profile = None,
    members: Members = "",
    input: Input = None,
    workdir: Workdir = Path(),
) -> None:
    """List finished, stale and missing jobs, with their disk use."""
    from outfold.runs import housekeeping
    from outfold.workflows import pipeline

    for space in pipeline.choose([competition] if competition else [], pipeline.Options(input=input, workdir=workdir)):
        housekeeping.status(space, space.select(profile, names(members)))


@commands.command()
def clean(
    competition: Annotated[str | None, typer.Argument(help="Default: all in the work folder.")] = None,
    stale: Annotated[bool, typer.Option("--stale", help="Also fold models that no OOF or submission uses.")] = False,
    input: Input = None,
    workdir: Workdir = Path(),
) -> None:
    """Remove the feature cache and half-written files. Folds, OOFs and submissions always stay."""
    from outfold.runs import housekeeping

    housekeeping.clean(workdir, open_space(competition, workdir, input).name if competition else None, stale)
