"""`outfold run`, and each of its stages as a command."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from outfold.cli.options import ABOUT, Input, Members, Profile, Ray, Workdir, names
from outfold.cli.starting import Budget, Metric, Target

commands = typer.Typer()
Download = Annotated[bool, typer.Option("--download", help="Fetch the data that is missing.")]
_STAGES = {
    "folds": "Write the folds.",
    "audit": "Look for duplicates, conflicting labels, drift and texts that are too long.",
    "train": "Train what is missing, and store the OOF, dev and test predictions.",
    "blend": "Tune weights and thresholds on the stored OOFs, and show the scores.",
    "submit": "Write the submission from the stored predictions.",
    "report": "Write the HTML report.",
}


def _stage_command(stage: str) -> Callable[..., None]:
    def command(
        competitions: Annotated[list[str] | None, typer.Argument(help=f"{ABOUT} Default: those with data.")] = None,
        profile: Profile = None,
        members: Members = "",
        download: Download = False,
        input: Input = None,
        workdir: Workdir = Path(),
        ray: Ray = None,
    ) -> None:
        from outfold.workflows import pipeline

        options = pipeline.Options(profile, names(members), download, input, workdir, ray)
        if stage == "folds" and not profile and not members:
            pipeline.write_folds(competitions or [], options)
        else:
            pipeline.run(competitions or [], options, [stage])

    return command


@commands.command()
def run(
    competitions: Annotated[
        list[str] | None, typer.Argument(help=f"{ABOUT} Or a download: its folder or zip. Default: those with data.")
    ] = None,
    metric: Metric = None,
    budget: Budget = None,
    target: Target = "",
    profile: Profile = None,
    members: Members = "",
    download: Download = False,
    input: Input = None,
    workdir: Workdir = Path(),
    ray: Ray = None,
) -> None:
    """Every stage: folds, training, blend, submission and report. A download is first set up as by init."""
    started = time.monotonic()
    from outfold.init.planning import parse_budget
    from outfold.workflows import pipeline, starting

    deadline = started + parse_budget(budget) if budget else math.inf
    hints = starting.Hints(metric, budget, tuple(names(target)))
    references = starting.competitions_in(competitions or [], hints, workdir)
    pipeline.run(references, pipeline.Options(profile, names(members), download, input, workdir, ray, deadline))


for _stage, _help in _STAGES.items():
    commands.command(_stage, help=_help)(_stage_command(_stage))
