"""Setting a competition up: `init`, `plan`, and finding the competition in a download."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit

from outfold import console
from outfold.config.loading import BUILT_INS, built_in_names, from_tables
from outfold.data.dataset import load_dataset
from outfold.delivery.layout import find_sample, form_of
from outfold.errors import InputError
from outfold.files import is_writable, write
from outfold.init.case import Case
from outfold.init.download import find_files, unpack
from outfold.init.headers import find_headers
from outfold.init.infer import infer
from outfold.init.planning import Members, Planner, first_member, parse_budget, plan_members
from outfold.init.side_tables import in_use, join_side_tables
from outfold.init.writing import add_tables, new_document
from outfold.runs import cost
from outfold.runs.machine import measure
from outfold.runs.workspace import Workspace
from outfold.tables.reading import read_table

TOML = "competition.toml"
DEFAULT_BUDGET = "20m"


@dataclass(frozen=True)
class Hints:
    """What the user may say about a competition, beyond its files."""

    metric: str | None = None
    budget: str | None = None
    targets: Sequence[str] = ()
    encoding: str = "utf-8"
    quotes: bool = True


def init(files: Mapping[str, Path], output: Path | None, hints: Hints, workdir: Path = Path()) -> Path:
    """Write the TOML file for these files, which are named by their keys under [files]."""
    home = files["train"].absolute().parent
    path = output or (home if is_writable(home) else Path()) / TOML
    if path.exists():
        raise InputError(f"{path} already exists. Remove it, or choose another --output.")
    if (usual := path.with_name("sample_submission.csv")).exists():  # A run would follow it.
        files = {**files, "sample_submission": files.get("sample_submission", usual)}
    name = plain_name(home.name if path.name == TOML else path.stem)
    write(path, describe(files, path, name, hints, workdir).encode())
    return path


def describe(
    files: Mapping[str, Path], path: Path, name: str, hints: Hints, workdir: Path, members: Members | Sequence[str] = ()
) -> str:
    """The text of a TOML file at `path`. The decisions are shown, and the files are checked against them.

    `members` are the user's own tables, or the names of those that will be run. The linear one needs no plan.
    """
    seconds, folder = parse_budget(hints.budget or DEFAULT_BUDGET), path.absolute().parent
    case, reading = _read(files, hints)
    sides = join_side_tables(case, files, partial(read_table, encoding=hints.encoding, quotes=hints.quotes))
    tables: dict[str, Any] = {"name": name, **infer(case)}
    tables["files"] = {key: _reference(file, folder) for key, file in files.items()} | tables["files"] | reading
    competition = from_tables(tables, path)
    if sides := in_use(sides, case, competition):
        tables["side_tables"] = sides
        competition = from_tables(tables, path)
    _show_decisions(case)
    data = load_dataset(competition, folder.resolve())
    form_of(competition, data, find_sample(competition, folder.resolve()))
    if members == ["tfidf"]:
        members = first_member(next(iter(data.targets.values())).unit)
    elif not isinstance(members, dict):
        planner = plan_members(competition, data, seconds, measure(), workdir)
        _show_plan(planner)
        members = planner.members
    tables |= {"members": members, "profiles": {"quick": list(members)}}
    from_tables(tables, path)
    return tomlkit.dumps(new_document(tables))


def _read(files: Mapping[str, Path], hints: Hints) -> tuple[Case, dict[str, Any]]:
    """The tables, and the keys of [files] that say how to read them."""
    paths = {split: files[split] for split in ("train", "test", "dev") if split in files}
    sample_path = files.get("sample_submission")
    labels = list(read_table(sample_path, (), hints.encoding))[1:] if sample_path else []
    headers = find_headers(paths, labels, hints.encoding, hints.quotes)
    tables, names = {}, list(hints.targets)
    for split, path in paths.items():  # Later files take the spelling of the earlier ones' columns.
        tables[split] = read_table(path, names, hints.encoding, hints.quotes, header=headers.get(split, ()))
        names = [*tables[split], *names]
    sample = read_table(sample_path, names, hints.encoding) if sample_path else None
    case = Case(tables["train"], tables["test"], sample, tables.get("dev"), hints.metric, list(hints.targets))
    reading: dict[str, Any] = {} if hints.encoding == "utf-8" else {"encoding": hints.encoding}
    reading |= {} if hints.quotes else {"quotes": False}
    for split, header in headers.items():
        case.decide("header", ", ".join(header), f"{paths[split].name} starts with a row of data")
        reading.setdefault("headers", {})[paths[split].name] = header
    return case, reading


def _reference(file: Path, folder: Path) -> str:
    """Relative inside the TOML file's folder, so that the two can move together."""
    file, folder = file.parent.resolve() / file.name, folder.resolve()
    return (file.relative_to(folder) if file.is_relative_to(folder) else file).as_posix()


def plain_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", name).strip(".+-_") or "competition"


def competitions_in(references: Sequence[str], hints: Hints, workdir: Path) -> list[str]:
    """The references, with each download replaced by its TOML file, which is written if there is none."""
    if (hints.metric or hints.targets) and not any(map(_is_download, references)):
        raise InputError("--metric and --target set up a download's folder or zip. For a TOML file, edit it.")
    return [_set_up(Path(name), hints, workdir) if _is_download(name) else name for name in references]


def _is_download(reference: str) -> bool:
    return reference not in built_in_names() and (Path(reference).is_dir() or reference.lower().endswith(".zip"))


def _set_up(source: Path, hints: Hints, workdir: Path) -> str:
    is_zip = not source.is_dir()
    name = plain_name(source.stem if is_zip else source.resolve().name)
    folder = workdir / "input" / name if is_zip else source
    if is_zip and not folder.exists():
        unpack(source, folder)
    # A download is left as it is unless the run's own files go there, or into a folder above it.
    is_ours = folder.resolve().is_relative_to(workdir.resolve()) and is_writable(folder)
    elsewhere = workdir / "input" / name / TOML
    path = folder / TOML if is_ours or (folder / TOML).exists() else elsewhere
    if path.exists():
        _check_existing(path, folder, hints)
        return str(path)
    files = find_files(folder)
    console.table("Files", ("role", "file"), files.items())
    write(path, describe(files, path, name, hints, workdir).encode())
    console.out.print(f"Wrote {path}. Edit it to change any of this.\n")
    return str(path)


def _check_existing(path: Path, folder: Path, hints: Hints) -> None:
    space = Workspace(path)
    train = space.folder / space.competition.files.train
    if path.parent != folder and not train.parent.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{path} describes {train}, not {folder}. Remove it, or choose another --workdir.")
    metrics = {task.metric for task in space.competition.targets.values()}
    if hints.metric and not metrics & {prefix + hints.metric for prefix in ("", "mean_", "word_")}:
        raise InputError(f"{path} has the metric {min(metrics)}, not {hints.metric}. Edit that file, or remove it.")
    if unknown := set(hints.targets) - set(space.competition.label_columns):
        raise InputError(f"{path} has no target {min(unknown)}. Edit that file, or remove it.")
    replan = f" Its members stay as they are; for others: outfold plan {path} --budget {hints.budget} --profile NAME"
    console.note(f"Using {path}.{replan if hints.budget else ''}")


def plan(space: Workspace, budget: str, profile: str) -> None:
    """Add the members that fit the budget to the competition's TOML file, and a profile of them."""
    if space.toml in BUILT_INS.values():
        raise InputError(f'{space.name} is built in. Plan for a TOML file of your own with extends = "{space.name}".')
    document = tomlkit.parse(space.toml.read_text(encoding="utf-8-sig"))
    if profile in document.get("profiles", {}):
        raise InputError(f"{space.toml} already has the profile '{profile}'. Remove it, or choose another --profile.")
    planner = plan_members(space.competition, space.data, parse_budget(budget), measure(), space.root)
    existing, written = space.competition.members, {}
    names: dict[str, str] = {}  # From the plan's to the file's.
    for name, keys in planner.members.items():
        keys = keys | ({"oofs": [names[member] for member in keys["oofs"]]} if "oofs" in keys else {})
        # A member that is already there keeps its settings and its trained models.
        settings = planner.settings(keys)
        same = next((other for other, member in existing.items() if member == settings), None)
        same = name if name == "tfidf" and name in existing else same
        free = name
        while not same and free in existing:
            free = f"{free}-{profile}"
        names[name] = same or free
        written[names[name]] = None if same else keys
    new = {name: keys for name, keys in written.items() if keys}
    if "members" not in document and "extends" not in document:
        new = {"tfidf": planner.members["tfidf"]} | new
    add_tables(document, "members", new)
    if "profiles" not in document:  # The default profile is implied only while the file names none.
        document["profiles"] = {} if "extends" in document else {"quick": list(existing)}
    document["profiles"][profile] = list(written)
    from_tables(document.unwrap(), space.toml)
    _show_plan(planner, list(written))
    write(space.toml, tomlkit.dumps(document).encode())


def _show_decisions(case: Case) -> None:
    by_reason: dict[str, list[str]] = {}
    for column, reason in case.left_out.items():
        by_reason.setdefault(reason, []).append(column)
    left_out = [("left out", ", ".join(columns), reason) for reason, columns in by_reason.items()]
    console.table("Decisions", ("what", "choice", "why"), [*case.decisions, *left_out])


def _show_plan(planner: Planner, names: Sequence[str] = ()) -> None:
    costs = list(planner.costs().values())
    rows = zip([*(names or planner.members), "all"], [*costs, cost.total(costs)], strict=True)
    console.out.print(
        f"Planned for {console.duration(planner.seconds)} on {planner.machine.name} "
        f"({planner.machine.flops / 1e9:,.0f} GFLOP/s), with backbones for: {planner.family}."
    )
    cells = [(name, console.duration(own.seconds), f"{own.disk / 1e9:.1f} GB") for name, own in rows]
    console.table("Members", ("member", "time", "disk"), cells)
    if not any("backbone" in keys for keys in planner.members.values()):
        console.note("No backbone fits this budget. Give a larger --budget to add one.")
