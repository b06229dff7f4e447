"""The pandas API over a competition's OOF predictions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from outfold.ensemble.bootstrap import compare
from outfold.errors import InputError, suggest
from outfold.runs import log
from outfold.runs.blend import Blend
from outfold.runs.results import current_members
from outfold.runs.workspace import Workspace

BLEND = "blend"  # No member may take this name.
OVERALL = "overall"
System = str | Sequence[str]  # A member, "blend", or some members to blend.


def load(
    competition: str | Path,
    *,
    profile: str | None = None,
    members: Sequence[str] = (),
    workdir: str | Path = ".",
    input: str | Path | None = None,
) -> "Study":
    """A profile's members, the members named or, by default, every member with a current OOF file.

    It trains nothing, downloads nothing, and works on a read-only folder.

    Args:
        competition: A built-in name or a TOML file.
        profile: The profile whose members and protocol to use.
        members: The members to use, teammates' included.
        workdir: The folder that holds folds/ and oof/.
        input: The folder that holds the data, if it is not in the usual place.

    Example:
        study = outfold.load("competition.toml")
        study.leaderboard()
    """
    space = Workspace(competition, workdir, input)
    if profile is None and not members:
        members = current_members(space)
    return Study(Blend(space, replace(space.select(profile, members), any_protocol=profile is None)))


class Study:
    """Wherever a method takes a target, it may be left out to mean the first. Scores are cross-fitted."""

    def __init__(self, blend: Blend) -> None:
        self._blend, self._rows = blend, blend.rows
        self._answers: dict[tuple[str, tuple[str, ...]], Any] = {}

    @property
    def targets(self) -> list[str]:
        return list(self._blend.targets)

    @property
    def members(self) -> list[str]:
        return list(self._blend.members)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """By id: the file's own columns, `fold`, and `pred_<target>:<member>` for each member and for the blend."""
        blend, competition = self._blend, self._blend.space.competition
        table = self._rows.table.drop(columns=competition.id).set_axis(self._rows.ids.rename("id"))
        columns: dict[str, Any] = {"fold": blend.folds}
        for name, task in blend.targets.items():
            columns |= task.label_cells(self._rows.labels[name], self._rows.inputs)
            for system in (*self._covering(name), BLEND):
                cells = task.prediction_cells(self.values(name, system))
                columns |= {f"{column}:{system}": own for column, own in cells.items()}
        return pd.concat(
            [table.drop(columns=list(columns), errors="ignore"), pd.DataFrame(columns, table.index)], axis=1
        )

    def leaderboard(self) -> pd.DataFrame:
        """Each member, the blend and the best constant answer, best first by the first target."""
        key, scores = "cv" if self._blend.cross_fitted else "dev", {}
        summaries = {name: self._blend.summary(name) for name in self.targets}
        for name, summary in ({OVERALL: self._blend.overall} | summaries).items():
            if summary:
                members = {member: found[key] for member, found in summary["members"].items()}
                scores[name] = members | {BLEND: summary[key], "best constant": summary["baseline"]}
        table, lower_is_better = (
            pd.DataFrame(scores, dtype=float),
            self._blend.targets[self.targets[0]].scorer().sign < 0,
        )
        table = table.sort_values(table.columns[0], ascending=lower_is_better)
        return table[[*self.targets, *([OVERALL] if OVERALL not in self.targets and OVERALL in table else [])]]

    def scores_by(self, by: str | pd.Series | np.ndarray = "fold", target: str | None = None) -> pd.DataFrame:
        """Scores on each slice. `by` is a column of `frame`, a Series indexed by id, or one value for each row."""
        name = self._target(target)
        keys = self.frame[_known(by, self.frame.columns, "column")] if isinstance(by, str) else by
        keys = keys.reindex(self._rows.ids) if isinstance(keys, pd.Series) else pd.Series(keys)
        scorer, scored = self._blend.scorer(name), {}
        systems = {system: self.answers(name, system) for system in (*self._covering(name), BLEND)}
        for key, places in pd.Series(np.arange(len(self._rows))).groupby(keys.reset_index(drop=True), observed=True):
            rows = places.to_numpy()
            own = scorer.take(rows)
            scores = {system: own.score(answers[rows]) for system, answers in systems.items()}
            scored[key] = {"rows": len(own.labelled), **scores}
        return pd.DataFrame.from_dict(scored, orient="index").rename_axis(keys.name)

    def residuals(self, target: str | None = None) -> pd.DataFrame:
        """Prediction minus label or, where there are classes, 1 minus the true class's probability."""
        name = self._target(target)
        rows = self._blend.scorer(name).labelled
        known = self._blend.scorer(name).take(rows)
        errors = {
            system: known.task.errors(known.truth, self.values(name, system)[rows], known.table)
            for system in (*self._covering(name), BLEND)
        }
        return pd.DataFrame(errors, self._rows.ids[rows].rename("id"))

    def correlations(self, target: str | None = None) -> pd.DataFrame:
        """Of the members' residuals. A good member with low ones is what a blend needs."""
        return self.residuals(target).drop(columns=BLEND).corr()

    def worst(self, target: str | None = None, n: int = 20, member: str = BLEND) -> pd.DataFrame:
        """The rows with the largest errors, with their texts."""
        name = self._target(target)
        errors = self.residuals(name)
        errors = errors[_known(member, errors.columns, "member")].abs().nlargest(n)
        rows, task = self._rows.ids.get_indexer(errors.index), self._blend.targets[name]
        inputs = self._rows.inputs.iloc[rows]
        return (
            inputs[self._blend.space.competition.input_columns]
            .set_axis(errors.index)
            .assign(
                label=task.shown(self._rows.labels[name][rows], inputs),
                predicted=task.shown_prediction(self.values(name, member)[rows], inputs),
                error=errors,
            )
        )

    def compare(self, a: System, b: System, target: str | None = None) -> pd.Series:
        """A paired bootstrap over groups: both scores, a minus b with its 95% interval, and how often a is better."""
        name = self._target(target)
        return pd.Series(compare(self._blend.scorer(name), self.answers(name, a), self.answers(name, b)))

    def without_each(self, target: str | None = None) -> pd.DataFrame:
        """What a least-squares blend of all members scores without each one, and what it loses (above 0: needed)."""
        name = self._target(target)
        scorer, members = self._blend.scorer(name), self._covering(name)
        sign, whole = scorer.task.scorer().sign, scorer.score(self.answers(name, members))
        rest = {member: [other for other in members if other != member] for member in members}
        baseline = self._blend.summary(name)["baseline"]
        scores = {
            member: scorer.score(self.answers(name, others)) if others else baseline for member, others in rest.items()
        }
        table = pd.DataFrame({"score": scores}).assign(loss=lambda table: sign * (whole - table["score"]))
        return table.sort_values("loss", ascending=False)

    def log(self) -> pd.DataFrame:
        """Every run, try, trial and leaderboard score, oldest first, as `outfold log` lists them."""
        return log.frame(self._blend.space)

    def values(self, target: str, system: str = BLEND) -> Any:
        """One member's or the blend's predictions, in the order of `frame`."""
        if system == BLEND:
            return self._blend.held_out(self._target(target))[0]
        return self._blend.part("oof")[_known(system, self._covering(target), "member")][target]

    def answers(self, target: str, system: System = BLEND) -> Any:
        """What the metric scores. A list of members is blended by least squares, cross-fitted."""
        if system == BLEND:
            return self._blend.held_out(self._target(target))[1]
        names = [system] if isinstance(system, str) else system
        key = target, tuple(_known(member, self._covering(target), "member") for member in names)
        if key not in self._answers:
            self._answers[key] = self._blend.problem(target).quick_answers(key[1])
        return self._answers[key]

    def _target(self, target: str | None) -> str:
        return _known(target or self.targets[0], self.targets, "target")

    def _covering(self, target: str) -> list[str]:
        return [member for member, values in self._blend.part("oof").items() if self._target(target) in values]


def _known(name: str, names: Any, kind: str) -> str:
    if name not in names:
        raise InputError(f"There is no {kind} '{name}' here. {suggest(name, names)}")
    return name
