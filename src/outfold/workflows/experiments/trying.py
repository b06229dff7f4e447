"""`outfold try`: one changed member on a fold or two, beside the unchanged one."""

import time
from collections.abc import Sequence
from contextlib import suppress

from outfold import console
from outfold.errors import InputError, OutfoldError
from outfold.runs import log, train
from outfold.runs.results import Results
from outfold.runs.workspace import Selection, Workspace
from outfold.tasks import Values
from outfold.workflows.experiments.comparing import HeldOut, fold_names, headline, show
from outfold.workflows.experiments.member_text import as_toml, in_a_line, parse_changes
from outfold.workflows.experiments.variants import Variant, make_variant, require_member, train_missing


def try_member(
    space: Workspace,
    selection: Selection,
    member: str,
    assignments: Sequence[str],
    folds: Sequence[str],
    ray: str | None,
    started: float,
) -> None:
    """With no `assignments`, the member itself is tried, against the member that it is `like` if there is one.

    `started` is when the command began, by `time.monotonic`.
    """
    require_member(space, member)
    changes = parse_changes(assignments, space.competition.members[member].model_dump(mode="json"))
    chosen = _parse_folds(folds, 1 if selection.held_out == "dev" else space.competition.folds.count)
    rival = member if changes else space.tables.get("members", {}).get(member, {}).get("like")
    with space.exclusive():
        changed = make_variant(space, selection, member, changes)
        unchanged = make_variant(space, selection, rival, {}) if rival else None
        space.store_folds()
        training = _train([changed, *filter(None, [unchanged])], chosen, ray)
        new, old = changed.values(chosen), unchanged.values(chosen) if unchanged else {}

    held_out = HeldOut(space, selection, chosen)
    where = f"{'dev' if selection.held_out == 'dev' else fold_names(chosen)}, {len(held_out.rows):,} rows"
    answers = held_out.answers({changed.name: new})
    alone = held_out.differences(held_out.answers({"rival": old}), answers)
    title = f"{member} with {in_a_line(changes)}" if changes else member
    show(f"{title}: {where}", "unchanged" if changes else rival or "", "changed" if changes else member, alone)
    result = f"{headline(alone)} {headline(alone).verdict}".strip()

    others = _others(space, selection, {changed.name, rival or ""}, held_out) | ({rival: old} if rival else {})
    if others:
        blended = held_out.differences(held_out.answers(others), held_out.answers(others | {changed.name: new}))
        show(f"Added to the blend of {', '.join(others)}", "without it", "with it", blended)
        result = "; ".join(filter(None, [result, f"in the blend {headline(blended)}"]))
    if not held_out.has_intervals:
        console.note("These rows have too few groups for an interval. Give more --folds.")
    seconds = time.monotonic() - started
    facts = {"changes": changes, "scores": held_out.scores(answers), "folds": chosen, "result": result or None}
    log.append(space, "try", member, **facts, seconds=round(seconds, 1))
    if changes:
        console.out.print("To keep it, add these lines and name the member in a profile. A run reuses this training.\n")
        console.out.print(f"{as_toml(changed.name, member, changes)}\n")
    console.note(f"It took {console.duration(seconds)}, of which training took {console.duration(training)}.")


def _parse_folds(names: Sequence[str], count: int) -> list[int]:
    if not names or not set(names) <= set(map(str, range(count))):
        raise InputError(f"--folds {','.join(names)} is not among the folds 0 to {count - 1}. Write it like --folds 0.")
    return sorted(set(map(int, names)))


def _train(variants: Sequence[Variant], folds: Sequence[int], ray: str | None) -> float:
    """Returns the seconds that the jobs took."""
    untrained = [variant for variant in variants if variant.missing(folds)]
    for variant in untrained:
        variant.check()
    started = time.monotonic()
    with train.runner(variants[0].plan, ray if untrained else None) as run:
        train_missing(run, untrained, folds)
    return time.monotonic() - started


def _others(space: Workspace, selection: Selection, skipped: set[str], held_out: HeldOut) -> dict[str, Values]:
    """The predictions of the profile's other members, where they are current. None is trained for this."""
    results, found = Results(space, selection), {}
    names = [name for name in selection.profile.members if name not in skipped]
    for name in set(names) & set(space.stored_members()):
        with suppress(OutfoldError):
            found[name] = {target: own[held_out.rows] for target, own in results.read(name).predictions["oof"].items()}
    if absent := [name for name in names if name not in found]:
        console.note(f"Left out of the blend, having no current OOF file: {', '.join(absent)}.")
    return {name: found[name] for name in names if name in found}
