"""The pandas API over a competition's OOF predictions."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from outfold.ensemble.bootstrap import interval, resampled_scores
from outfold.errors import InputError, suggest
from outfold.runs import store
from outfold.runs.blend import Blend
from outfold.runs.workspace import Workspace
from outfold.tasks import metrics

BLEND = "blend"  # No member may take this name.
System = str | Sequence[str]  # A member, "blend", or some members to blend.


def load(
    competition: str | Path,
    *,
    profile: str | None = None,
    members: Sequence[str] = (),
    workdir: str | Path = ".",
    input: str | Path | None = None,
) -> "Study":
    """A profile's members, the members named or, by default, every member with a current OOF file."""
    space = Workspace(competition, workdir, input)
    if profile is None and not members:
        members = store.current_members(space)
    return Study(Blend(space, space.select(profile, members)))


class Study:
    """Wherever a method takes a target, it may be left out to mean the first. Scores are cross-fitted."""

    def __init__(self, blend: Blend) -> None:
        self._blend, self._rows = blend, blend.rows
        self._answers: dict[tuple[str, tuple[str, ...]], np.ndarray] = {}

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
        for name, target in blend.targets.items():
            columns[name] = store.label_cells(target, self._rows.labels[name])
            for system in (*self._covering(name), BLEND):
                values = self.values(name, system).reshape(len(table), -1).T
                columns.update(
                    (f"{column}:{system}", its) for column, its in zip(target.columns(name), values, strict=True)
                )
        return pd.concat(
            [table.drop(columns=list(columns), errors="ignore"), pd.DataFrame(columns, table.index)], axis=1
        )

    def leaderboard(self) -> pd.DataFrame:
        """Each member, the blend and the best constant answer, best first by the first target."""
        key, scores = "cv" if self._blend.cross_fitted else "dev", {}
        for name in self.targets:
            its = self._blend.summary(name)
            members = {member: found[key] for member, found in its["members"].items()}
            scores[name] = members | {BLEND: its[key], "best constant": its["baseline"]}
        first = self._blend.targets[self.targets[0]]
        return pd.DataFrame(scores).sort_values(self.targets[0], ascending=metrics.METRICS[first.metric].sign < 0)

    def scores_by(self, by: str | pd.Series | np.ndarray = "fold", target: str | None = None) -> pd.DataFrame:
        """Scores on each slice. `by` is a column of `frame`, a Series indexed by id, or one value for each row."""
        name = self._target(target)
        keys = self.frame[_known(by, self.frame.columns, "column")] if isinstance(by, str) else by
        keys = keys.reindex(self._rows.ids) if isinstance(keys, pd.Series) else pd.Series(keys)
        truth, scored = self._rows.labels[name], {}
        systems = {system: self.answers(name, system) for system in (*self._covering(name), BLEND)}
        for key, rows in pd.Series(np.arange(len(truth))).groupby(keys.reset_index(drop=True), observed=True):
            its = rows.to_numpy()
            scores = {
                system: metrics.score(self._blend.targets[name], truth[its], said[its])
                for system, said in systems.items()
            }
            scored[key] = {"rows": int((~np.isnan(truth[its])).sum()), **scores}
        return pd.DataFrame.from_dict(scored, orient="index").rename_axis(keys.name)

    def residuals(self, target: str | None = None) -> pd.DataFrame:
        """Prediction minus label or, where there are classes, 1 minus the true class's probability."""
        name = self._target(target)
        truth = self._rows.labels[name]
        known, columns = ~np.isnan(truth), {}
        for system in (*self._covering(name), BLEND):
            values = self.values(name, system)[known]
            columns[system] = (
                1 - metrics.true_class_probability(truth[known], values) if values.ndim > 1 else values - truth[known]
            )
        return pd.DataFrame(columns, self._rows.ids[known].rename("id"))

    def correlations(self, target: str | None = None) -> pd.DataFrame:
        """Of the members' residuals. A good member with low ones is what a blend needs."""
        return self.residuals(target).drop(columns=BLEND).corr()

    def worst(self, target: str | None = None, n: int = 20, member: str = BLEND) -> pd.DataFrame:
        """The rows with the largest errors, with their texts."""
        name = self._target(target)
        errors = self.residuals(name)
        errors = errors[_known(member, errors.columns, "member")].abs().nlargest(n)
        rows, its = self._rows.ids.get_indexer(errors.index), self._blend.targets[name]
        table = self._rows.table.iloc[rows][[*self._blend.space.competition.text, *its.options]].set_axis(errors.index)
        values = self.values(name, member)[rows]
        predicted = store.label_cells(its, values.argmax(1).astype(float)) if its.has_columns else values
        return table.assign(
            label=store.label_cells(its, self._rows.labels[name][rows]), predicted=predicted, error=errors
        )

    def compare(self, a: System, b: System, target: str | None = None) -> pd.Series:
        """A paired bootstrap over groups: both scores, a minus b with its 95% interval, and how often a is better."""
        name = self._target(target)
        its, truth, said = (
            self._blend.targets[name],
            self._rows.labels[name],
            [self.answers(name, one) for one in (a, b)],
        )
        first, second = (metrics.score(its, truth, answers) for answers in said)
        differences = resampled_scores(its, truth, self._blend.groups, *said) @ [1, -1]
        low, high = interval(differences)
        better = float(np.mean(np.sign(metrics.METRICS[its.metric].sign * differences) + 1) / 2)
        return pd.Series(
            {"a": first, "b": second, "difference": first - second, "low": low, "high": high, "a_better": better}
        )

    def without_each(self, target: str | None = None) -> pd.DataFrame:
        """What a least-squares blend of all members scores without each one, and what it loses (above 0: needed)."""
        name = self._target(target)
        its, truth, members = self._blend.targets[name], self._rows.labels[name], self._covering(name)
        sign, whole = metrics.METRICS[its.metric].sign, metrics.score(its, truth, self.answers(name, members))
        rest = {member: [other for other in members if other != member] for member in members}
        scores = {
            member: metrics.score(its, truth, self.answers(name, others)) if others else metrics.baseline(its, truth)
            for member, others in rest.items()
        }
        table = pd.DataFrame({"score": scores}).assign(loss=lambda table: sign * (whole - table["score"]))
        return table.sort_values("loss", ascending=False)

    def values(self, target: str, system: str = BLEND) -> np.ndarray:
        """One member's or the blend's predictions, in the order of `frame`."""
        if system == BLEND:
            return self._blend.held_out(self._target(target))[0]
        return self._blend.part("oof")[_known(system, self._covering(target), "member")][target]

    def answers(self, target: str, system: System = BLEND) -> np.ndarray:
        """What the metric scores. A list of members is blended by least squares, cross-fitted."""
        if system == BLEND:
            return self._blend.held_out(self._target(target))[1]
        names = [system] if isinstance(system, str) else system
        key = target, tuple(_known(member, self._covering(target), "member") for member in names)
        if key not in self._answers:
            self._answers[key] = self._blend.quick_answers(target, list(key[1]))
        return self._answers[key]

    def _target(self, target: str | None) -> str:
        return _known(target or self.targets[0], self.targets, "target")

    def _covering(self, target: str) -> list[str]:
        return [member for member, its in self._blend.part("oof").items() if self._target(target) in its]


def _known(name: str, names: Any, kind: str) -> str:
    if name not in names:
        raise InputError(f"There is no {kind} '{name}' here. {suggest(name, names)}")
    return name
