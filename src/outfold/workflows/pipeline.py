"""The stages of a run, in order."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from outfold import console
from outfold.analysis.audit import audit
from outfold.config import schema as config
from outfold.data.dataset import read_file
from outfold.data.download import fetch
from outfold.delivery import scoring, submission
from outfold.errors import OutfoldError
from outfold.runs import train
from outfold.runs.blend import Blend
from outfold.runs.plan import Plan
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
        if options.download:
            _download(space, selection)
        submission.layout_of(space)  # Reads and checks every file, before hours are spent on any competition.
    lost: list[str] = []
    for space, selection in work:
        with space.exclusive():
            lost += _run(space, selection, stages, options.ray)
    if lost:
        raise OutfoldError(f"This run lost {', '.join(lost)}, for the causes above. Run it again to retry.")


def _run(space: Workspace, selection: Selection, stages: Sequence[str], ray: str | None) -> dict[str, str]:
    failed: dict[str, str] = {}
    files = []
    space.store_folds()
    if "folds" in stages:
        sizes = ", ".join(f"{(space.folds == fold).sum():,}" for fold in range(space.competition.folds.count))
        console.out.print(f"{space.root / 'folds' / space.name}.csv: folds of {sizes} rows\n")
    if "audit" in stages or "train" in stages:
        plan = Plan(space, selection)
        todo = train.check(plan)
        if "audit" in stages or any(todo.values()):
            _audit(plan)
        if "train" in stages:
            failed = train.train(plan, todo, ray)
    if not {"blend", "submit", "report"} & set(stages):
        return failed
    blend = Blend(space, selection, failed)
    if "submit" in stages:
        files += submission.write(blend)
    if "report" in stages:
        from outfold.analysis.report import write_report

        files.append(write_report(blend))
    _show(blend, _test_scores(space, selection) if "submit" in stages else {})
    for file in files:
        console.out.print(f"Wrote {file}")
    return failed


def _audit(plan: Plan) -> None:
    findings, texts = audit(plan.space), plan.splits["train"].texts
    sample, cuts = texts[:: 1 + len(texts) // _AUDITED], defaultdict(list)
    for name, planned in plan.members.items():
        if cut := planned.spec.model(plan.space.cache).cut(sample):
            cuts[f"{cut[0] / len(sample):.1%} are cut to {cut[1]} tokens"].append(name)
    if cuts:
        findings["long texts"] = "; ".join(f"{finding} ({', '.join(names)})" for finding, names in cuts.items())
    console.table("Audit", ("check", "finding"), findings.items())


def _download(space: Workspace, selection: Selection) -> None:
    competition = space.competition
    own = set(competition.files.model_dump().values())
    members = [competition.members[name] for name in selection.profile.members if name in competition.members]
    needed = {name for member in members for name in member.data_files().values()}
    for name, source in competition.downloads.items():
        if name in own:
            fetch(source, space.folder / name)
        elif name in needed or (
            Path(name).parent.name in needed and not any((space.input / name).parent.glob("[!.]*"))
        ):
            fetch(source, space.input / name)


def _test_scores(space: Workspace, selection: Selection) -> dict[str, float]:
    """Where the user has the test labels, they score the file that was written. They are used for nothing else."""
    competition = space.competition
    gold = space.folder / (competition.files.gold or competition.files.test)
    if not gold.exists():
        return {}
    table = read_file(competition, gold)
    if not all(name in table and (table[name] != "").any() for name in competition.targets):
        return {}
    try:
        return scoring.score(competition, space.submission(selection, ".csv"), table)
    except OutfoldError as error:  # Test files often hold placeholders where the labels will go.
        console.note(f"No test score: {error}")
        return {}


def _show(blend: Blend, test: dict[str, float]) -> None:
    def number(value: float | None) -> str:
        return "" if value is None else f"{value:.4f}"

    for name in blend.targets:
        its = blend.summary(name)
        also = [key for key in ("dev", "accuracy", "precision", "recall", "auc") if its.get(key) is not None]
        span = " to ".join(map(number, its["interval"] or ()))
        rows = [
            (member, number(scores["cv"]), "", f"{its['weights'][member]:.2f}", *(number(scores[key]) for key in also))
            for member, scores in its["members"].items()
        ]
        method = "blend (stacker)" if its["stacker"] else "blend"
        rows.append((method, number(its["cv"]), span, "", *(number(its[key]) for key in also)))
        rows.append(("best constant", number(its["baseline"])))
        title = f"{name}: {its['metric']}"
        title += f", threshold {its['threshold']:.3f}" if its["threshold"] is not None else ""
        title += f", test {test[name]:.4f}" if name in test else ""
        console.table(title, ("", "cross-fitted", "95% interval", "weight", *also), rows)
