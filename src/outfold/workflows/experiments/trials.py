"""Running a search's trials fold by fold, until there are enough or the verdict needs the time that is left."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress

from outfold import console
from outfold.errors import InputError, TrainingError
from outfold.files import digest, remove
from outfold.runs import log, train
from outfold.runs.preparing import Runner
from outfold.runs.workspace import Selection, Workspace
from outfold.workflows.experiments.comparing import HeldOut
from outfold.workflows.experiments.deadline import OutOfTime, time_limit
from outfold.workflows.experiments.member_text import in_a_line
from outfold.workflows.experiments.search import Search, Trial
from outfold.workflows.experiments.search_space import SearchSpace
from outfold.workflows.experiments.variants import Changes, Variant, make_variant, train_missing

_SEARCHED_FOLDS = 2
_SLACK = 1.25  # On a measured time.
_VERDICT_SHARE = 0.35  # Of the time, at most, unless one fold alone needs more.


class Trials:
    """`deadline` is when the verdict's training must end, by `time.monotonic`."""

    def __init__(
        self, space: Workspace, selection: Selection, member: str, ranges: SearchSpace, deadline: float
    ) -> None:
        self.space, self.selection, self.member, self.deadline = space, selection, member, deadline
        folds = list(range(space.competition.folds.count))
        cut = min(_SEARCHED_FOLDS, len(folds) // 2)
        self.searched, self.unseen = folds[:cut], folds[cut:]
        self.unchanged = make_variant(space, selection, member, {})
        self.folder = space.models / f"{member}@trials"  # No member's name can hold an @.
        self._whole_time, self._unchanged_seconds, self._start_seconds = self.left, 0.0, 0.0

        # Trials count for as long as the data, the member, the metrics and the ranges are the same.
        tasks = space.data.targets.values()
        metrics = [(task.model_dump(), [own.digest for own in task.own_functions().values()]) for task in tasks]
        self._key = digest(self.unchanged.hash, metrics, repr(sorted(ranges.items())))
        entries = [entry for entry in log.read(space) if entry.get("search") == self._key]
        earlier = [Trial(own["changes"], own["state"], own["gains"], own["seconds"]) for own in entries]
        model = self.unchanged.jobs[0].factory.model(space.cache)  # A user's class has defaults of its own.
        self.search = Search(ranges, model.settings.model_dump(mode="json"), earlier)

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    def variant(self, changes: Changes) -> Variant:
        return make_variant(self.space, self.selection, self.member, changes, self.folder.name)

    def run(self, count: int, ray: str | None) -> None:
        """Go on until the search has `count` trials, those of earlier commands included."""
        if len(self.search.trials) >= count:
            return
        started = time.monotonic()
        with suppress(OutOfTime), train.runner(self.unchanged.plan, ray) as run:
            self._start_seconds = 2 * (time.monotonic() - started)  # The verdict starts Ray anew, and its workers.
            for fold in self.searched:
                self._unchanged_seconds = self._timed(run, [self.unchanged], fold, self.left)
            steps = [self.searched[: step + 1] for step in range(len(self.searched))]
            self._held_out = [HeldOut(self.space, self.selection, folds) for folds in steps]
            self._before = [
                held_out.answers({self.member: self.unchanged.values(folds)})
                for held_out, folds in zip(self._held_out, steps, strict=True)
            ]
            width = 1 if ray is None else _ray_slots()
            while room := min(width, count - len(self.search.trials)):
                if not (batch := [trial for _ in range(room) if (trial := self.search.propose())]):
                    console.note("Every combination of the settings has been tried.")
                    break
                self._run_together(run, batch)
                self.drop_losers()
        self.search.trials = [trial for trial in self.search.trials if trial.state != "running"]
        self.drop_losers()

    def _run_together(self, run: Runner, batch: Sequence[Trial]) -> None:
        ends, running = time.monotonic() + self._time_for_a_trial(), []
        for trial in batch:
            try:
                running.append((trial, self.variant(trial.changes)))
            except InputError as error:  # Each value is allowed, but not these together.
                self._finish(trial, "failed", {}, str(error))
        for step, fold in enumerate(self.searched):
            started, cause = time.monotonic(), "its predictions have no score"
            try:
                self._timed(run, [variant for _, variant in running], fold, ends - started)
            except (TrainingError, InputError) as error:
                cause = str(error)
            seconds = time.monotonic() - started
            for trial, variant in running:
                trial.seconds += seconds
                self._score(trial, variant, step, cause)
            running = [(trial, variant) for trial, variant in running if trial.state == "running"]

    def _score(self, trial: Trial, variant: Variant, step: int, cause: str) -> None:
        folds, held_out = self.searched[: step + 1], self._held_out[step]
        answers = {} if variant.missing(folds) else held_out.answers({self.member: variant.values(folds)})
        if math.isnan(gain := held_out.gain(self._before[step], answers)):
            self._finish(trial, "failed", {}, cause)
            return
        trial.gains.append(gain)
        if folds == self.searched:
            self._finish(trial, "complete", held_out.scores(answers), f"gain {gain:+.4f}")
        elif self.search.is_hopeless(trial):
            self._finish(trial, "pruned", held_out.scores(answers), f"gain {gain:+.4f}")

    def _finish(self, trial: Trial, state: str, scores: dict[str, float], remark: str) -> None:
        result = remark if state == "complete" else f"{state}: {remark}"
        facts = {"changes": trial.changes, "scores": scores, "folds": self.searched[: len(trial.gains)]}
        resuming = {"search": self._key, "state": state, "gains": trial.gains}
        log.append(
            self.space, "trial", self.member, **facts, result=result, seconds=round(trial.seconds, 1), **resuming
        )
        trial.state = state
        number = sum(other.state != "running" for other in self.search.trials)
        console.note(f"Trial {number}, {in_a_line(trial.changes)}: {result} ({console.duration(trial.seconds)})")

    def _timed(self, run: Runner, variants: Sequence[Variant], fold: int, limit: float) -> float:
        started = time.monotonic()
        with time_limit(limit):
            train_missing(run, variants, [fold])
        return time.monotonic() - started

    def _time_for_a_trial(self) -> float:
        """What can be spent, so that the verdict is still affordable whether the trial wins or not."""
        best, folds, left = self.search.best, len(self.searched), self.left - self._start_seconds
        one_fold = _SLACK * (self._unchanged_seconds + (best.seconds / folds if best else 0))
        reserve = max(one_fold, min(one_fold * len(self.unseen), _VERDICT_SHARE * self._whole_time))
        if_it_wins = (left - _SLACK * self._unchanged_seconds) / (1 + _SLACK / folds)
        return min(left - reserve, if_it_wins)

    def drop_losers(self) -> None:
        """Only the best trial keeps its weights."""
        best = self.search.best
        kept = {self.space.models / job.folder for job in self.variant(best.changes).jobs} if best else set()
        for path in set(self.folder.glob("*")) - kept:
            remove(path)


def _ray_slots() -> int:
    """How many trials run at once. With many more, the sampler would have too few results to go by."""
    import ray

    resources = ray.cluster_resources()
    return max(1, min(int(resources.get("GPU") or resources.get("CPU", 1)), 8))
