"""The commands that set a competition up."""

from pathlib import Path
from typing import Annotated

import typer

from outfold.cli.options import Competition, Input, Workdir, names, open_space

commands = typer.Typer()
Metric = Annotated[str | None, typer.Option(help="The leaderboard's metric, such as auc, rmse or map@3.")]
Target = Annotated[str, typer.Option(help="A,B: the label columns. Default: found from the files.")]
Budget = Annotated[str | None, typer.Option(help="The time that the run may take, such as 90s or 2h. Default: 20m.")]


@commands.command()
def init(
    train: Path,
    test: Path,
    sample_submission: Annotated[Path | None, typer.Argument()] = None,
    dev: Annotated[Path | None, typer.Option(help="A labelled file to hold out.")] = None,
    metric: Metric = None,
    target: Target = "",
    budget: Budget = None,
    output: Annotated[
        Path | None, typer.Option(help="Default: competition.toml beside the training file or, if read-only, here.")
    ] = None,
    encoding: Annotated[str, typer.Option(help="Of the text files.")] = "utf-8",
    quotes: Annotated[bool, typer.Option(help="Whether a quote can open a quoted cell.")] = True,
) -> None:
    """Write a competition's TOML file from its tables, and say why each choice was made."""
    from outfold.workflows import starting

    given = {"train": train, "dev": dev, "test": test, "sample_submission": sample_submission}
    hints = starting.Hints(metric, budget, names(target), encoding, quotes)
    path = starting.init({key: file for key, file in given.items() if file}, output, hints)
    print(f"{path.read_text(encoding='utf-8')}\nWrote {path}. Check the metric, then: outfold run {path}")


@commands.command()
def plan(
    competition: Competition,
    budget: Annotated[str, typer.Option(help="The time that the run may take, such as 45m or 2h.")],
    profile: Annotated[str, typer.Option(help="The name of the new profile.")] = "planned",
    input: Input = None,
    workdir: Workdir = Path(),
) -> None:
    """Add the members that fit a time budget on this machine, and a profile of them."""
    from outfold.workflows import starting

    space = open_space(competition, workdir, input)
    starting.plan(space, budget, profile)
    print(f"Added them to {space.toml}. Next: outfold run {competition} --profile {profile}")
