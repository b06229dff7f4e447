"""From a selection of members to their jobs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from outfold.data.duplicates import same_rows
from outfold.data.groups import Twins
from outfold.errors import InputError
from outfold.files import digest
from outfold.runs import store
from outfold.runs.job import Job, Part, Split, is_fitted, make_split
from outfold.runs.spec import Spec, make_spec
from outfold.runs.workspace import Selection, Workspace


@dataclass(frozen=True)
class Planned:
    spec: Spec
    jobs: list[Job]
    teachers: list[str]

    @cached_property
    def hash(self) -> str:
        return digest([(job.key, {name: part.key for name, part in job.outputs.items()}) for job in self.jobs])


class Plan:
    """The selection's own members and their teachers, in an order that puts teachers first."""

    def __init__(self, space: Workspace, selection: Selection) -> None:
        self.space, self.selection, self.protocol = space, selection, selection.profile.protocol
        self.members: dict[str, Planned] = {}
        self.refused: dict[str, InputError] = {}
        self.splits: dict[str, Split] = {name: make_split(rows) for name, rows in space.data.splits.items()}
        self._held_out = space.held_out(selection)[1]
        for name in selection.profile.members:
            if name in space.competition.members:
                self._add(name, ())

    def require_all(self) -> None:
        """Stop for a member that cannot run, with the option that leaves it out."""
        if not self.refused:
            return
        name, error = next(iter(self.refused.items()))
        rest = [member for member in self.selection.profile.members if member not in self.refused]
        message = f"{self.space.toml.name}, member {name}: {error}"
        if rest:
            profile = self.selection.name.partition("@")[0]
            option = f"--profile {profile} " if profile in self.space.competition.profiles else ""
            message += f"\nTo run without {', '.join(self.refused)}: {option}--members {','.join(rest)}"
        raise InputError(message)

    def is_stored(self, name: str) -> bool:
        """Whether oof/ already holds this very member, which then needs nothing from models/."""
        files, planned = store.paths(self.space, name), self.members[name]
        record = store.read_record(files["record"])
        return record.get("hash") == planned.hash and all(files[part].exists() for part in planned.jobs[0].outputs)

    def is_finished(self, name: str) -> bool:
        """Stored, and with no damaged weights. Absent weights are fine: oof/ may come from another machine."""
        folders = (self.space.models / job.folder for job in self.members[name].jobs)
        return self.is_stored(name) and all(is_fitted(folder) or not folder.exists() for folder in folders)

    def _add(self, name: str, students: tuple[str, ...]) -> None:
        if name in self.members or name in self.refused:
            return
        competition = self.space.competition
        if name in students:
            raise InputError(f"{self.space.toml}: the pseudo_labels of {name} depend on itself. Remove the circle.")
        teachers = [
            member
            for teacher in competition.members[name].teachers()
            for member in ([teacher] if teacher in competition.members else competition.profiles[teacher].members)
        ]
        try:
            for teacher in teachers:
                if teacher not in competition.members:
                    raise InputError(f"Its teacher {teacher} has no fold models here. Choose another.")
                self._add(teacher, (*students, name))
                if teacher in self.refused:
                    raise self.refused[teacher]
            spec = make_spec(self.space, name)
        except InputError as error:
            self.refused[name] = error
            return
        taught = [self.members[teacher].hash for teacher in teachers]
        jobs = [job for fold in range(self._held_out.max() + 1) for job in self._jobs(spec, fold, taught)]
        self.members[name] = Planned(spec, jobs, teachers)

    def _part(self, split: str, chosen: np.ndarray | None = None, spec: Spec | None = None) -> Part:
        """`chosen` marks rows in the file's order. With a spec, the part has labels."""
        source = self.space.data.splits[split]
        rows = np.arange(len(source)) if chosen is None else np.flatnonzero(chosen[source.order])
        if spec and spec.settings.drop_duplicates and split == "train":
            rows = rows[~pd.Series(self._same_rows[rows]).duplicated().to_numpy()]
        original = source.order[rows]
        targets = spec.targets if spec else {}
        texts = [source.first_texts[row] for row in original] if targets else []
        labels = {name: task.as_prediction(source.labels[name][original], texts) for name, task in targets.items()}
        return Part(split, rows, digest(source.hashes[original], labels), labels or None)

    def _jobs(self, spec: Spec, fold: int, taught: list[str]) -> list[Job]:
        outputs, dev = {"test": self._part("test")}, None
        if self.protocol == "dev":
            fit, dev = [self._part("train", spec=spec)], self._part("dev", spec=spec)
            outputs |= {"oof": self._part("dev"), "dev": self._part("dev")}
        else:
            held = self._held_out == fold
            fit = [self._part("train", self.space.assignment.trains(fold), spec)]
            outputs["oof"] = self._part("train", held)
            if self.protocol == "folds+dev":
                fit.append(self._part("dev", ~self._dev_twins.of(held), spec))
            elif "dev" in self.splits:
                outputs["dev"] = self._part("dev")
        if ranges := [task.bounds for task in spec.targets.values() if task.bounds]:  # Predictions are clipped.
            outputs = {name: replace(part, key=digest(part.key, ranges)) for name, part in outputs.items()}
        judged = dev and (dev.key, [target.metric for target in spec.targets.values()])
        inputs = (spec.identity, fold, [part.key for part in fit], judged, taught)
        return [
            Job(spec, fold, seed, digest(*inputs, seed), tuple(fit), dev, outputs)
            for seed in dict.fromkeys(spec.settings.seeds)
        ]

    @cached_property
    def _same_rows(self) -> np.ndarray:
        return same_rows(self.splits["train"].texts)

    @cached_property
    def _dev_twins(self) -> Twins:
        """Dev rows that share a text or a group with held-out rows would leak."""
        splits = self.space.data.splits
        return Twins(splits["train"], splits["dev"], self.space.competition, self.space.assignment.near)
