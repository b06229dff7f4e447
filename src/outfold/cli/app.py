"""The `outfold` command. Everything heavy is imported inside the command that needs it, so that --help is instant."""

import errno
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from outfold.errors import InputError, OutfoldError

if TYPE_CHECKING:
    from outfold.runs.workspace import Workspace

app = typer.Typer(
    help="From a text competition's files to a blended, checked submission.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_ABOUT = "A built-in name (hahackathon, dream, sample, sample-dream) or a TOML file."
Competition = Annotated[str, typer.Argument(help=_ABOUT)]
Profile = Annotated[str | None, typer.Option(help="Default: quick, or full on a GPU.")]
Members = Annotated[str, typer.Option(help="A,B: these members only, under a submission name of their own.")]
Input = Annotated[Path | None, typer.Option(help="Holds a folder for each competition. Default: <workdir>/input.")]
Workdir = Annotated[Path, typer.Option(help="Where folds/, oof/, models/ and submissions/ go.")]
Ray = Annotated[str | None, typer.Option(metavar="[ADDRESS]", help="Run the jobs on Ray; alone, on a local cluster.")]
_STAGES = {
    "run": "Every stage: folds, training, blend, submission and report.",
    "folds": "Write the folds.",
    "audit": "Look for duplicates, conflicting labels, drift and texts that are too long.",
    "train": "Train what is missing, and store the OOF, dev and test predictions.",
    "blend": "Tune weights and thresholds on the stored OOFs, and show the scores.",
    "submit": "Write the submission from the stored predictions.",
    "report": "Write the HTML report.",
}


def _names(members: str) -> list[str]:
    return [name.strip() for name in members.split(",") if name.strip()]


def _space(competition: str, workdir: Path, input: Path | None) -> "Workspace":
    from outfold.runs.workspace import Workspace

    return Workspace(competition, workdir, input)


def _stage_command(stage: str) -> Callable[..., None]:
    def command(
        competitions: Annotated[list[str] | None, typer.Argument(help=f"{_ABOUT} Default: those with data.")] = None,
        profile: Profile = None,
        members: Members = "",
        download: Annotated[bool, typer.Option("--download", help="Fetch the data that is missing.")] = False,
        input: Input = None,
        workdir: Workdir = Path(),
        ray: Ray = None,
    ) -> None:
        from outfold.workflows import pipeline

        options = pipeline.Options(profile, _names(members), download, input, workdir, ray)
        pipeline.run(competitions or [], options, pipeline.STAGES if stage == "run" else [stage])

    return command


for _stage, _help in _STAGES.items():
    app.command(_stage, help=_help)(_stage_command(_stage))


@app.command()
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


@app.command()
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

    space = _space(competition, workdir, input)
    scores = scoring.score(space, submission, read_file(space.competition, gold))
    targets = space.competition.targets
    lines = [f"{name}: {targets[name].metric} {value:.4f}" for name, value in scores.items()]
    if len(targets) > 1 and len({task.metric for task in targets.values()}) == 1:
        lines.append(f"overall: mean {sum(scores.values()) / len(scores):.4f}")
    print(json.dumps(scores) if as_json else "\n".join(lines))


@app.command()
def predict(
    competition: Annotated[str, typer.Argument(help=f"{_ABOUT} Or an exported folder.")],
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
        ensemble = inference.from_submission(_space(competition, workdir, input), profile, _names(members))
    ensemble.write_predictions(file, output)
    print(f"Wrote {output}")


@app.command()
def export(
    competition: Competition,
    output: Annotated[Path, typer.Option(help="A new folder.")],
    profile: Profile = None,
    members: Members = "",
    input: Input = None,
    workdir: Workdir = Path(),
) -> None:
    """Write a folder that predicts with no network, for code competitions."""
    from outfold.delivery import inference

    inference.from_submission(_space(competition, workdir, input), profile, _names(members)).export(output)
    print(f"Wrote {output}. Use it so: python {output / 'predict.py'} test.csv submission.csv")


@app.command()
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

    space = _space(competition, workdir, input)
    explain.explain(space, space.select(profile, _names(members)), id)


@app.command()
def status(
    competition: Annotated[str | None, typer.Argument(help=f"{_ABOUT} Default: the built-in ones with data.")] = None,
    profile: Profile = None,
    members: Members = "",
    input: Input = None,
    workdir: Workdir = Path(),
) -> None:
    """List finished, stale and missing jobs, with their disk use."""
    from outfold.runs import housekeeping
    from outfold.workflows import pipeline

    for space in pipeline.choose([competition] if competition else [], pipeline.Options(input=input, workdir=workdir)):
        housekeeping.status(space, space.select(profile, _names(members)))


@app.command()
def clean(
    competition: Annotated[str | None, typer.Argument(help="Default: all in the work folder.")] = None,
    stale: Annotated[bool, typer.Option("--stale", help="Also fold models that no OOF or submission uses.")] = False,
    input: Input = None,
    workdir: Workdir = Path(),
) -> None:
    """Remove the feature cache and half-written files. Folds, OOFs and submissions always stay."""
    from outfold.runs import housekeeping

    housekeeping.clean(workdir, _space(competition, workdir, input).name if competition else None, stale)


def _with_ray_address(arguments: list[str]) -> list[str]:
    """Typer has no options whose value may be left out."""
    given = [":" in after or after in ("auto", "local") for after in [*arguments[1:], ""]]
    return ["--ray=local" if word == "--ray" and not given[i] else word for i, word in enumerate(arguments)]


def main(arguments: list[str] | None = None) -> None:
    try:
        app(_with_ray_address(sys.argv[1:] if arguments is None else arguments), prog_name="outfold")
    except OutfoldError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        full = error.errno == errno.ENOSPC
        remedy = "The disk is full. Free some space (outfold clean may help)" if full else "Put that right"
        print(f"Error: {error}. {remedy}, then run the same command: finished work is kept.", file=sys.stderr)
        sys.exit(1 if full else InputError.exit_code)
    except SystemExit as stop:
        if stop.code == 130:  # Typer's answer to Ctrl-C.
            print("\nStopped. Finished work is kept: run the same command to go on.", file=sys.stderr)
        raise
