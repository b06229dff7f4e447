"""The stages of a run, in order."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from outfold import config, console
from outfold.analysis.audit import audit
from outfold.analysis.scoreboard import show_scores
from outfold.data.download import fetch
from outfold.delivery import interim, scoring, submission
from outfold.errors import OutfoldError
from outfold.runs import cost, log, train
from outfold.runs.blend import Blend
from outfold.runs.budget import NO_TIME, Budget, Forecast
from outfold.runs.plan import Plan
from outfold.runs.stand_ins import with_stand_ins
from outfold.runs.workspace import Selection, Workspace

STAGES = ("folds", "train", "blend", "submit", "report")
_AUDITED = 2000  # Texts that each member tokenizes for the audit.


@dataclass(frozen=True)
class Options:
    profile: str | None = None
    members: Sequence[str] = ()
    download: bool = False
    input: Path | None = None
    workdir: Path = Path()
    ray: str | None = None  # An address, or "local".
    deadline: float = math.inf  # By `time.monotonic`. Members that would end later are left for another run.


def choose(names: Sequence[str], options: Options) -> list[Workspace]:
    """The competitions named or, with none, the built-in ones that have data or, with none, the samples."""
    spaces = [Workspace(name, options.workdir, options.input) for name in names or config.built_in_names()]
    if names:
        return spaces
    real = [space for space in spaces if space.competition.downloads]
    if present := [space for space in real if space.has_data() or options.download]:
        return present
    commands = "\n".join(f"  bash run.sh {space.name} --download" for space in real)
    console.out.print(f"No data in {real[0].input}, so this runs the bundled samples. For the real ones:\n{commands}\n")
    return [space for space in spaces if space not in real]


def run(names: Sequence[str], options: Options, stages: Sequence[str] = STAGES) -> None:
    work = [(space, space.select(options.profile, options.members)) for space in choose(names, options)]
    for space, selection in work:
        _read_files(space, options, selection.profile.members)  # Before hours are spent on any competition.
    lost: list[str] = []
    for space, selection in work:
        left_out = run_stages(space, selection, stages, options.ray, options.deadline)
        lost += [name for name, cause in left_out.items() if cause != NO_TIME]
    if lost:
        raise OutfoldError(f"This run lost {', '.join(lost)}, for the causes above. Run it again to retry.")


def write_folds(names: Sequence[str], options: Options) -> None:
    """The first stage by itself. It uses no member, so it chooses no profile."""
    for space in choose(names, options):
        _read_files(space, options)
        with space.exclusive():
            space.store_folds()
        _show_folds(space)


def run_stages(
    space: Workspace,
    selection: Selection,
    stages: Sequence[str] = STAGES,
    ray: str | None = None,
    deadline: float = math.inf,
) -> dict[str, str]:
    """Run these stages on one competition. Returns the members that were left out, with the causes."""
    with space.exclusive():
        return _run(space, selection, stages, ray, deadline)


def _run(
    space: Workspace, selection: Selection, stages: Sequence[str], ray: str | None, deadline: float
) -> dict[str, str]:
    started = time.monotonic()
    failed: dict[str, str] = {}
    files = []
    space.store_folds()
    if "folds" in stages:
        _show_folds(space)
    if "audit" in stages or "train" in stages:
        plan = Plan(space, selection)
        todo = train.check(plan)
        if "audit" in stages or any(todo.values()):
            _audit(plan)
        if "train" in stages:
            _show_cost(forecast := Forecast(plan, todo))
            on_stored = interim.Writer(plan, todo).add if "submit" in stages else lambda name: None
            has_time_for = Budget(forecast, deadline).admits
            failed = train.train(plan, todo, ray, on_stored, has_time_for)
            if shorter := with_stand_ins(plan, failed, has_time_for):
                failed |= train.train(shorter, train.check(shorter), ray)
                space, selection = shorter.space, shorter.selection
    if not {"blend", "submit", "report"} & set(stages):
        return failed
    blend = Blend(space, selection, failed)
    if "submit" in stages:
        interim.make_way(blend)
        files += submission.write(blend)
    if {"blend", "submit"} & set(stages):
        log.add_run(blend, time.monotonic() - started)
    if "report" in stages:
        from outfold.analysis.report import write_report

        files.append(write_report(blend))
    show_scores(blend, _test_scores(space, files[0]) if "submit" in stages else {})
    for file in files:
        console.out.print(f"Wrote {file}")
    return blend.left_out


def _show_folds(space: Workspace) -> None:
    sizes = ", ".join(f"{(space.folds == fold).sum():,}" for fold in range(space.competition.folds.count))
    console.out.print(f"{space.root / 'folds' / space.name}.csv: folds of {sizes} rows\n")


def _show_cost(forecast: Forecast) -> None:
    if not forecast.on_backbones:
        return  # Measuring the machine imports torch, which takes about as long as the other members do.
    total = cost.total(forecast.costs(list(forecast.known)).values())
    besides = f", besides {', '.join(forecast.unknown)}" if forecast.unknown else ""
    size = f"{total.disk / 1e9:.1f} GB" if total.disk > 1e9 else f"{total.disk / 1e6:.0f} MB"
    console.out.print(f"Expect about {console.duration(total.seconds)} and {size} of disk on this machine{besides}.\n")
    if total.weights > cost.KAGGLE_BYTES:
        console.note(
            f"The fold models will take about {total.weights / 1e9:.0f} GB, and a Kaggle notebook keeps 20 GB. "
            "Set half_weights = true on the largest members, or give them lora or fewer layers."
        )


def _audit(plan: Plan) -> None:
    findings, cuts = audit(plan.space), defaultdict(list)
    for name, planned in plan.members.items():
        texts = planned.factory.texts(plan.splits["train"])
        sample = texts[:: 1 + len(texts) // _AUDITED]
        if cut := planned.factory.model(plan.space.cache).cut(sample):
            cuts[f"{cut[0] / len(sample):.1%} are cut to {cut[1]} tokens"].append(name)
    if cuts:
        findings["long texts"] = "; ".join(f"{finding} ({', '.join(names)})" for finding, names in cuts.items())
    console.table("Audit", ("check", "finding"), findings.items())


def _read_files(space: Workspace, options: Options, members: Sequence[str] = ()) -> None:
    """Read and check all the competition's files, once they are fetched if that was asked for."""
    if options.download:
        _download(space, members)
    submission.submission_form(space)


def _download(space: Workspace, names: Sequence[str]) -> None:
    """Fetch the competition's files, and those that these members need."""
    competition = space.competition
    members = [competition.members[name] for name in names if name in competition.members]
    needed = {need.name for member in members for need in member.needs() if need.kind in ("file", "rows")}
    for name, source in competition.downloads.items():
        if name in competition.own_files:
            fetch(source, space.folder / name)
        elif name in needed or (
            Path(name).parent.name in needed and not any((space.input / name).parent.glob("[!.]*"))
        ):
            fetch(source, space.input / name)


def _test_scores(space: Workspace, path: Path) -> dict[str, float]:
    try:
        return scoring.score_with_test_labels(space, path)
    except OutfoldError as error:  # The submission stands, whatever the test file's label columns hold.
        console.note(f"No test score: {error}")
        return {}
