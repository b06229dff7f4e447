"""The commands that set a competition up."""

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def init(
    train: Path,
    test: Path,
    sample_submission: Annotated[Path | None, typer.Argument()] = None,
    output: Annotated[Path | None, typer.Option(help="Default: competition.toml beside the training file.")] = None,
    metric: Annotated[str | None, typer.Option(help="The leaderboard's metric. Default: a guess.")] = None,
    encoding: str = "utf-8",
) -> None:
    """Write a competition's TOML file from its tables."""
    from outfold.init.scaffold import scaffold

    path = scaffold(train, test, sample_submission, output, metric, encoding)
    print(f"{path.read_text(encoding='utf-8')}\nWrote {path}. Check the metric, then: outfold run {path}")
