"""What the exported notebook does on Kaggle: find the hidden test file, predict it, and write the submission."""

import os
from collections.abc import Iterator
from pathlib import Path

from outfold import console
from outfold.data.dataset import Dataset, Rows, read_split
from outfold.delivery.inference import MANIFEST, Ensemble, from_export
from outfold.delivery.layout import Form, form_of
from outfold.delivery.submission import file_bytes
from outfold.delivery.timing import Timing
from outfold.errors import InputError
from outfold.files import digest_file, files_in, write
from outfold.tables.names import fold_name
from outfold.tables.reading import SUFFIXES, read_table

_SAMPLES = ("sample_submission", "samplesubmission", "submission_sample", "submission_example", "submission_format")


def submit(export: Path, input: Path, working: Path, test_file: Path | str | None = None) -> Path:
    """Write the submission into `working` for the test file under `input`, with the ensemble in `export`.

    Example:
        submit(Path("/kaggle/input/my-models"), Path("/kaggle/input"), Path("/kaggle/working"))
    """
    ensemble = from_export(export)
    path, rows = _find_test(ensemble, input, test_file)
    form = _form(ensemble, path, rows)
    console.out.print(f"Predicting {path}. {Timing(*ensemble.record['timing']).statement(len(rows))}")
    output = working / f"submission{form.layout.suffix}"
    write(output, file_bytes(form.layout, ensemble.submission(rows, form)))
    console.out.print(f"Wrote {output}")
    return output


def _find_test(ensemble: Ensemble, input: Path, given: Path | str | None) -> tuple[Path, Rows]:
    """Of the files with a test file's name and the right columns, the one that is most plainly the competition's."""
    own = ensemble.competition.files.test
    named = [Path(given)] if given else [file for file in _files_outside_exports(input) if _is_named(file, own, "test")]
    evidence = {file: _evidence(ensemble, file, input) for file in named}
    problems = []
    for best in sorted(set(evidence.values()), reverse=True):
        found = {}
        for file in {digest_file(file): file for file in named if evidence[file] == best}.values():
            try:
                found[file] = ensemble.rows_of(read_split(ensemble.competition, file))
            except InputError as error:
                problems.append(str(error))
        if len(found) > 1:
            files = " and ".join(map(str, found))
            raise InputError(f"{files} may each be the test file. Set TEST_FILE in the notebook, or remove an input.")
        if found:
            return found.popitem()
        if best[0]:  # The competition's own file is at fault, and no other may stand in for it.
            break
    remedy = "Add the competition as an input, or set TEST_FILE in the notebook."
    raise InputError(problems[0] if problems else f"{input} holds no {Path(own).name}. {remedy}")


def _files_outside_exports(input: Path) -> Iterator[Path]:
    for top, folders, files in os.walk(input, followlinks=True):
        if MANIFEST in files and "outfold" in folders:
            folders.clear()
        else:
            yield from (Path(top, name) for name in sorted(files))


def _is_named(file: Path, *names: str | None) -> bool:
    """Whether it is a table with one of these names, whatever its kind and however it is packed."""
    stems = {fold_name(Path(name).name.partition(".")[0]) for name in names if name}
    is_table = any(suffix.lower() in (*SUFFIXES, ".zip") for suffix in file.suffixes)
    return file.name in names or (is_table and fold_name(file.name.partition(".")[0]) in stems)


def _evidence(ensemble: Ensemble, file: Path, input: Path) -> tuple[bool, ...]:
    """The signs that this is the competition's test file, the weightiest first."""
    files, about = ensemble.competition.files, ensemble.record["kaggle"]
    folders = Path(os.path.relpath(file.parent, input)).parts
    return (
        folders[:1] == ("competitions",) or about["slug"] in folders[:1],
        about["slug"] in folders,
        _sample_beside(ensemble, file) is not None,
        file.name.startswith(Path(files.test).name),
        any(_is_named(other, files.train, "train") for other in file.parent.glob("*")),
        # A dataset may hold a copy of the public test file, but only the competition's is ever replaced.
        file.is_file() and digest_file(file) != about["placeholder"],
    )


def _sample_beside(ensemble: Ensemble, test: Path) -> Path | None:
    """In the test file's folder or, if that is the competition's folder called test, in the one above."""
    folders = [test.parent, *([test.parent.parent] if "test" in test.parent.name.lower().split("_") else [])]
    files = (file for folder in folders if folder.is_dir() for file in files_in(folder))
    return next(
        (file for file in files if _is_named(file, ensemble.competition.files.sample_submission, *_SAMPLES)), None
    )


def _form(ensemble: Ensemble, test: Path, rows: Rows) -> Form:
    """The hidden sample's form and order. One that does not fit is passed over, so as not to lose the entry."""
    competition = ensemble.competition
    if path := _sample_beside(ensemble, test):
        try:
            sample = read_table(path, (), competition.files.encoding)
            return form_of(competition, Dataset(competition.targets, {"test": rows}), sample)
        except InputError as error:
            console.note(f"{error} The submission has the test file's rows, in their order.")
    return ensemble.form(rows)
