"""`outfold tune`: search a member's settings on some folds, and judge the winner on the others."""

import math
import time
from contextlib import suppress
from pathlib import Path

from outfold import console
from outfold.errors import InputError, OutfoldError, TrainingError
from outfold.files import remove
from outfold.init.planning import parse_budget
from outfold.runs import log, train
from outfold.runs.workspace import Selection, Workspace
from outfold.workflows.experiments.comparing import HeldOut, fold_names, headline, show
from outfold.workflows.experiments.deadline import OutOfTime, time_limit
from outfold.workflows.experiments.member_text import add_member, as_toml, in_a_line
from outfold.workflows.experiments.search_space import SearchSpace, extremes, search_space
from outfold.workflows.experiments.trials import Trials
from outfold.workflows.experiments.variants import (
    Changes,
    Variant,
    free_name,
    make_variant,
    require_member,
    train_missing,
)

_DEFAULT_TRIALS, _DEFAULT_BUDGET = 30, "20m"
_MOST_TRIALS = 200  # For a budget alone. More would only fit the searched folds' noise.
_CLOSING_SHARE, _CLOSING_SECONDS = 0.03, 2  # Of the budget: for the verdict's intervals, and for writing.


def tune_member(
    space: Workspace,
    selection: Selection,
    member: str,
    count: int | None,
    budget: str | None,
    ray: str | None,
    started: float,
) -> None:
    """The budget counts from `started`, by `time.monotonic`."""
    require_member(space, member)
    if selection.held_out == "dev":
        raise InputError(
            f"{space.toml}: the profile {selection.name} holds out only dev, so no rows would be left to judge the "
            "winner on. Give a --profile that has folds."
        )
    seconds = parse_budget(budget or _DEFAULT_BUDGET) if budget or not count else math.inf
    count = count or (_MOST_TRIALS if budget else _DEFAULT_TRIALS)
    ranges = search_space(space, member)
    with space.exclusive():
        trials = Trials(space, selection, member, ranges, started + seconds * (1 - _CLOSING_SHARE) - _CLOSING_SECONDS)
        _check(trials, ranges)
        space.store_folds()
        console.out.print(f"Searching {', '.join(ranges)} of {member} on {fold_names(trials.searched)}.")
        if trials.search.trials:
            console.out.print(f"Going on from {len(trials.search.trials)} trials in the log.")
        trials.run(count, ray)
        if not (best := trials.search.best):
            raise OutfoldError(
                "Every trial failed, for the causes in `outfold log`. Change the member or its ranges."
                if len(trials.search.trials) >= count
                else "No trial was completed. Give a larger --budget: finished work is kept."
            )
        console.out.print(f"Best of {len(trials.search.trials)} trials: {in_a_line(best.changes)}\n")
        winner = trials.variant(best.changes)
        folds = _train_unseen(trials, winner, ray)
        verdict, scores = _judge(trials, winner, folds) if folds else ("no verdict, for lack of time", {})
        console.out.print(f"Verdict: {verdict}.")
        seconds = round(time.monotonic() - started, 1)
        log.append(
            space, "tune", member, changes=best.changes, scores=scores, folds=folds, result=verdict, seconds=seconds
        )
        _hand_over(trials.folder, space.models / _keep(space, member, best.changes, verdict))


def _check(trials: Trials, ranges: SearchSpace) -> None:
    """Stop for a key or a value that the member refuses, before anything trains."""
    space, member = trials.space, trials.member
    if trials.unchanged.missing(trials.searched + trials.unseen):
        trials.unchanged.check()
    for key, values in ranges.items() if member in space.competition.tune else ():
        for value in extremes(values):
            try:
                make_variant(space, trials.selection, member, {key: value})
            except InputError as error:
                raise InputError(f"tune.{member}.{key} cannot be {value!r}. {error}") from None


def _train_unseen(trials: Trials, winner: Variant, ray: str | None) -> list[int]:
    """The unseen folds that both members have finished when the time is up."""
    pair = (winner, trials.unchanged)
    ray = ray if any(variant.missing(trials.unseen) for variant in pair) else None
    try:
        with suppress(OutOfTime), time_limit(trials.left), train.runner(winner.plan, ray) as run:
            train_missing(run, pair, trials.unseen)
    except TrainingError as error:
        raise OutfoldError(f"The winner cannot be judged, since a fold failed: {error}") from error
    return [fold for fold in trials.unseen if not any(variant.missing([fold]) for variant in pair)]


def _judge(trials: Trials, winner: Variant, folds: list[int]) -> tuple[str, dict[str, float]]:
    held_out = HeldOut(trials.space, trials.selection, folds)
    before, after = (held_out.answers({"member": own.values(folds)}) for own in (trials.unchanged, winner))
    differences = held_out.differences(before, after)
    title = f"On {fold_names(folds)}, which the search did not see: {len(held_out.rows):,} rows"
    show(title, "unchanged", "tuned", differences)
    difference = headline(differences)
    verdict = f"{difference.metric} {difference} on {fold_names(folds)}"
    if not held_out.has_intervals:
        verdict = f"no gain proved, with too few groups for an interval; {verdict}"
    elif difference.verdict != "better":
        verdict = f"no gain; {verdict}"
    elif not held_out.beats_a_constant(after):  # On noise, a member gains by learning less.
        verdict = f"no gain over a constant answer; {verdict}"
    else:
        verdict = f"a gain; {verdict}"
    return verdict, held_out.scores(after)


def _keep(space: Workspace, member: str, changes: Changes, verdict: str) -> str:
    """Write the winner as a new member, and return its name."""
    try:
        path, name = add_member(space, member, changes, f"From outfold tune: {verdict}.")
    except (OSError, ValueError, InputError) as error:  # The search must not be lost to its last step.
        name = free_name(space, f"{member}-tuned")
        console.out.print(f"The TOML file could not be changed ({error}). To keep the winner, add these lines:\n")
        console.out.print(as_toml(name, member, changes))
    else:
        console.out.print(f"The winner is the member {name} in {path}. Name it in a profile to use it.")
    return name


def _hand_over(trials: Path, member: Path) -> None:
    """Move the winner's jobs to where a run of the new member looks for them."""
    member.mkdir(exist_ok=True)
    for job in list(trials.glob("fold*")):
        if not (member / job.name).exists():
            job.rename(member / job.name)
    remove(trials)
