"""The `outfold` command. Everything heavy is imported inside the command that needs it, so that --help is instant."""

import atexit
import errno
import gc
import sys
from typing import Annotated

import typer

from outfold import __version__
from outfold.cli import delivery, experiments, housekeeping, papers, stages, starting
from outfold.errors import InputError, OutfoldError

app = typer.Typer(
    help="From a text competition's files to a blended, checked submission.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _module in (starting, stages, experiments, delivery, housekeeping, papers):
    app.add_typer(_module.commands)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"outfold {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def _with_ray_address(arguments: list[str]) -> list[str]:
    """Typer has no options whose value may be left out."""
    given = [":" in after or after in ("auto", "local") for after in [*arguments[1:], ""]]
    return ["--ray=local" if word == "--ray" and not given[i] else word for i, word in enumerate(arguments)]


def _leave_quickly() -> None:
    """Python would walk the libraries' millions of objects once more on its way out."""
    if "triton" not in sys.modules:  # It comes with torch for CUDA, and would list each object left as a leak.
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    gc.set_threshold(100_000)  # Importing torch and transformers otherwise spends a second in the collector.
    atexit.register(_leave_quickly)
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
