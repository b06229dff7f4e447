"""The commands of a competitor's day: try an idea, tune a member, and keep the record."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer

from outfold.cli.options import Competition, Input, Members, Profile, Ray, Workdir, names, open_space

commands = typer.Typer()
Member = Annotated[str, typer.Argument(help="A member in the TOML file.")]


@commands.command("try")
def try_(
    competition: Competition,
    member: Member,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting to change. Repeat it for more.")
    ] = None,
    folds: Annotated[str, typer.Option(help="The folds to train, such as 0,1.")] = "0",
    profile: Profile = None,
    input: Input = None,
    workdir: Workdir = Path(),
    ray: Ray = None,
) -> None:
    """Train a changed member on one fold, and compare it with the unchanged one."""
    started = time.monotonic()
    from outfold.workflows.experiments.trying import try_member

    space = open_space(competition, workdir, input)
    try_member(space, space.select(profile), member, changes or (), names(folds), ray, started)


@commands.command()
def tune(
    competition: Competition,
    member: Member,
    trials: Annotated[int | None, typer.Option(min=1, help="Stop at this many, counting earlier ones.")] = None,
    budget: Annotated[
        str | None, typer.Option(help="Such as 90s or 2h. With neither option: 30 trials or 20m.")
    ] = None,
    profile: Profile = None,
    input: Input = None,
    workdir: Workdir = Path(),
    ray: Ray = None,
) -> None:
    """Search a member's settings, judge the winner on unseen folds, and add it as a new member."""
    started = time.monotonic()
    from outfold.workflows.experiments.tuning import tune_member

    space = open_space(competition, workdir, input)
    tune_member(space, space.select(profile), member, trials, budget, ray, started)


@commands.command()
def log(
    competition: Competition,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    profile: Annotated[str | None, typer.Option(help="Only what concerns this profile and its members.")] = None,
    input: Input = None,
    workdir: Workdir = Path(),
) -> None:
    """List every run, try, trial and leaderboard score."""
    from outfold.runs.log import read
    from outfold.workflows.experiments.history import show_log

    space = open_space(competition, workdir, input)
    entries = read(space)
    if profile:
        wanted = {profile, *space.select(profile).profile.members}
        entries = [entry for entry in entries if entry["name"] in wanted]
    if as_json:
        print(json.dumps(entries, indent=2))
    else:
        show_log(space, entries)


@commands.command(context_settings={"ignore_unknown_options": True})  # A score may be negative.
def lb(
    competition: Competition,
    score: float,
    target: Annotated[str | None, typer.Option(help="The one scored. Default: their mean, or else the first.")] = None,
    profile: Profile = None,
    members: Members = "",
    input: Input = None,
    workdir: Workdir = Path(),
) -> None:
    """Note the leaderboard's score for the current submission."""
    from outfold.workflows.experiments.history import note_leaderboard

    space = open_space(competition, workdir, input)
    note_leaderboard(space, space.select(profile, names(members)), score, target)
