"""The commands of the two papers."""

from pathlib import Path

import typer

from outfold.cli.options import Competition, Input, Members, Profile, Workdir, names, open_space

commands = typer.Typer()


@commands.command()
def explain(
    competition: Competition,
    id: str,
    profile: Profile = None,
    members: Members = "",
    input: Input = None,
    workdir: Workdir = Path(),
) -> None:
    """Show a question's turn scores, key turns, facts and probabilities."""
    from outfold.papers.kkt import explain

    space = open_space(competition, workdir, input)
    explain.explain(space, space.select(profile, names(members)), id)
