"""The commands that use a finished submission."""

import json
from pathlib import Path
from typing import Annotated

import typer

from outfold.cli.options import ABOUT, Competition, Input, Members, Profile, Workdir, names, open_space

commands = typer.Typer()


@commands.command()
def score(
    competition: Competition,
    submission: Path,
    gold: Annotated[Path, typer.Option(help="The test labels.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    input: Input = None,
    workdir: Workdir = Path(),
) -> None:
    """Score a submission (CSV or zip) by the competition's rules."""
    from outfold.data.dataset import read_file
    from outfold.delivery import scoring

    space = open_space(competition, workdir, input)
    scores = scoring.score(space, submission, read_file(space.competition, gold))
    targets = space.competition.targets
    lines = [f"{name}: {targets[name].metric} {value:.4f}" for name, value in scores.items()]
    if len(targets) > 1 and len({task.metric for task in targets.values()}) == 1:
        lines.append(f"overall: mean {sum(scores.values()) / len(scores):.4f}")
    print(json.dumps(scores) if as_json else "\n".join(lines))


@commands.command()
def predict(
    competition: Annotated[str, typer.Argument(help=f"{ABOUT} Or an exported folder.")],
    file: Path,
    output: Annotated[Path, typer.Option(help="The CSV file to write.")],
    profile: Profile = None,
    members: Members = "",
    input: Input = None,
    workdir: Workdir = Path(),
) -> None:
    """Apply a submission's saved ensemble to new rows."""
    from outfold.delivery import inference

    if (Path(competition) / inference.MANIFEST).exists():
        ensemble = inference.from_export(Path(competition))
    else:
        ensemble = inference.from_submission(open_space(competition, workdir, input), profile, names(members))
    ensemble.write_predictions(file, output)
    print(f"Wrote {output}")


@commands.command()
def export(
    competition: Competition,
    output: Annotated[Path, typer.Option(help="A new folder.")],
    rows: Annotated[int, typer.Option(min=1, help="The hidden test file's rows, for the expected time.")] = 10_000,
    half: Annotated[bool, typer.Option("--half", help="Store the networks' weights in 16 bits.")] = False,
    user: Annotated[str | None, typer.Option(envvar="KAGGLE_USERNAME", help="Your name on Kaggle.")] = None,
    slug: Annotated[str | None, typer.Option(help="The competition's name in its address on Kaggle.")] = None,
    profile: Profile = None,
    members: Members = "",
    input: Input = None,
    workdir: Workdir = Path(),
) -> None:
    """Write a folder that predicts with no network, with the notebook and metadata for a code competition."""
    from outfold.delivery import exporting, inference
    from outfold.delivery.kaggle_files import Account

    account, space = Account(user, slug), open_space(competition, workdir, input)
    ensemble = inference.from_submission(space, profile, names(members))
    print(exporting.export(ensemble, output, space.folder / space.competition.files.test, account, rows, half))
    print(f"Wrote {output}. Use it so: python {output / 'predict.py'} test.csv submission.csv")
    print(f"For Kaggle: kaggle datasets create -p {output} --dir-mode zip, then kaggle kernels push -p {output}")
    if not (user and slug):
        print("First name yourself and the competition in its two metadata files, or export with --user and --slug.")
