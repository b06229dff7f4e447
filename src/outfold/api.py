"""`outfold.fit`: a whole run on DataFrames."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from outfold.analysis.study import Study
from outfold.data.dataset import read_frame
from outfold.delivery.inference import from_submission
from outfold.errors import InputError
from outfold.files import digest, write
from outfold.runs.blend import Blend
from outfold.runs.workspace import Workspace
from outfold.tables.reading import table_from_frame
from outfold.workflows import pipeline, starting


def fit(
    train: pd.DataFrame,
    test: pd.DataFrame,
    sample: pd.DataFrame | None = None,
    *,
    dev: pd.DataFrame | None = None,
    target: str | Sequence[str] = (),
    metric: str | None = None,
    members: Sequence[str] | Mapping[str, Mapping[str, Any]] = (),
    budget: str = starting.DEFAULT_BUDGET,
    workdir: str | Path = ".",
) -> "Run":
    """Train, blend and write a submission. Whatever is not given is inferred, as by `outfold init`.

    The tables and their TOML file are kept under `<workdir>/input/`, so the same call again trains nothing anew,
    and every command works on `run.toml`.

    Args:
        train: The labelled rows.
        test: The rows to predict.
        sample: The sample submission, whose form the submission takes.
        dev: Labelled rows to hold out.
        target: The label column, or several.
        metric: The leaderboard's metric, such as "auc" or "map@3".
        members: Some of the planned members by name, or your own as `{name: settings}`. By default all that
            fit the budget. "tfidf" is always among the planned ones.
        budget: The time to plan for, such as "90s" or "2h".
        workdir: Where folds/, oof/, models/ and submissions/ go.

    Example:
        run = outfold.fit(train, test, target="y", metric="auc", members=["tfidf"])
        run.leaderboard()
        run.submission.to_csv("submission.csv", index=False)
    """
    given = {"train": train, "dev": dev, "test": test, "sample_submission": sample}
    frames = {role: frame for role, frame in given.items() if frame is not None}
    contents = {role: _csv(frame, role) for role, frame in frames.items()}
    hints = starting.Hints(metric, budget, [target] if isinstance(target, str) else list(target))
    own = {name: dict(keys) for name, keys in members.items()} if isinstance(members, Mapping) else {}
    names = [] if own else [members] if isinstance(members, str) else list(members)
    wanted = own or (names if names == ["tfidf"] else [])
    chosen = [] if wanted else names  # Without a plan, the default profile holds just the wanted members.

    name = f"fit-{digest(list(contents.items()), repr(hints), wanted)[:8]}"
    folder = Path(workdir).absolute() / "input" / name
    files, toml = {role: folder / f"{role}.csv" for role in contents}, folder / starting.TOML
    for role, content in contents.items():
        write(files[role], content.encode())
    if not toml.exists():
        write(toml, starting.describe(files, toml, name, hints, Path(workdir), wanted).encode())
    pipeline.run([str(toml)], pipeline.Options(members=chosen, workdir=Path(workdir)))
    return Run(Workspace(toml, workdir), chosen, pd.concat([test.head(1), train.head(1)]))


class Run(Study):
    """What `fit` gives: the submission, predictions for new rows, and all that `outfold.load` gives.

    Attributes:
        submission: The submission as a DataFrame.
        toml: The competition's file, for the command line.
    """

    def __init__(self, space: Workspace, members: list[str], example: pd.DataFrame) -> None:
        selection = space.select(None, members)
        super().__init__(Blend(space, selection))
        self._space, self._chosen, self._example = space, members, example
        self.toml = space.toml
        self.submission = self._read(space.submission(selection, ".csv"))

    def predict(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The submission's columns for new rows, which need the test rows' id and text columns.

        Example:
            run.predict(pd.DataFrame({"id": [1], "text": ["A fine film."]}))
        """
        ensemble = from_submission(self._space, None, self._chosen)
        answers = ensemble.predict(read_frame(ensemble.competition, frame, "frame"))
        return self._read(io.StringIO(answers.to_csv(index=False)))

    def _read(self, file: Path | io.StringIO) -> pd.DataFrame:
        """Columns that the user gave as strings or lists come back so: the id 007 stays as it is."""
        first = {column: cells.dropna().iloc[0] for column, cells in self._example.items() if cells.notna().any()}
        kinds = {column: str for column, cell in first.items() if isinstance(cell, str)}
        table = pd.read_csv(file, dtype=kinds, keep_default_na=False, skip_blank_lines=False)
        lists = [column for column in table if pd.api.types.is_list_like(first.get(column))]
        return table.assign(**{column: table[column].astype(str).map(str.splitlines) for column in lists})


def _csv(frame: pd.DataFrame, name: str) -> str:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{name} is a {type(frame).__name__}, not a DataFrame. Read it with pandas first.")
    table = table_from_frame(frame, name, verbatim=list(map(str, frame.columns)))
    return table.to_csv(index=False, quoting=csv.QUOTE_ALL, lineterminator="\n")
