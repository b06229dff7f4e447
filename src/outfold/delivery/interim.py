"""Submissions written while members are still training, so that a run that is cut off leaves an entry."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from outfold.config import Profile
from outfold.console import note
from outfold.delivery import submission
from outfold.files import json_bytes, remove, write
from outfold.runs import store
from outfold.runs.blend import Blend
from outfold.runs.plan import Plan
from outfold.runs.records import FORMAT, read_record
from outfold.runs.selection import Selection
from outfold.runs.workspace import Workspace


class _QuickBlend(Blend):
    """Least squares and a threshold: no search, no cross-fitting and no intervals."""

    @cached_property
    def tuned(self) -> dict[str, Any]:
        rules = {name: self.problem(name).tune() for name in self.targets}
        return {"targets": {name: {"summary": rule.model_dump(mode="json")} for name, rule in rules.items()}}


class Writer:
    """Writes under the submission's own name or, where a finished one has that, under `<its name>@interim`."""

    def __init__(self, plan: Plan, todo: Mapping[str, Sequence[object]]) -> None:
        self._space, self._selection = plan.space, plan.selection
        self._order, self._todo = list(plan.members), todo
        self._ready: dict[str, store.Stored] = {}

    def add(self, member: str) -> None:
        """Note that a member is stored, and write the blend so far if the next one has training to do."""
        space, selection = self._space, self._selection
        later = self._order[self._order.index(member) + 1 :]
        if not any(self._todo.get(name) for name in later):
            return
        if member in selection.profile.members:
            self._ready[member] = store.read(space, selection, member)
        covered = {target for stored in self._ready.values() for target in stored.predictions["oof"]}
        if self._todo.get(later[0]) and covered == space.data.targets.keys():
            self._write()

    def _write(self) -> None:
        space, selection, form = self._space, self._selection, submission.submission_form(self._space)
        profile = Profile(members=list(self._ready), protocol=selection.profile.protocol)
        blend = _QuickBlend(space, replace(selection, profile=profile), members=self._ready)
        content = submission.file_bytes(form.layout, submission.blend_table(blend, form))
        if space.submission(selection, form.layout.suffix).exists() and not _is_interim(space, selection):
            selection = _aside(selection)
        path = space.submission(selection, form.layout.suffix)
        members: dict[str, Any] = {name: {} for name in self._ready}
        record = {"format": FORMAT, "competition": space.name, "interim": path.suffix, "members": members}
        write(space.submission(selection, ".json"), json_bytes(record))
        write(path, content)
        if space.competition.zip:
            write(space.submission(selection, ".zip"), submission.zipped(path.name, content))
        note(f"Wrote {path} from {', '.join(self._ready)}, for now.")


def make_way(blend: Blend) -> None:
    """Remove the interim files just before the finished submission is written, so that they stay out of the history."""
    blend.tuned  # noqa: B018  Tuning takes a while and may fail, and until it is done they are the only entry.
    for selection in (blend.selection, _aside(blend.selection)):
        if suffix := read_record(blend.space.submission(selection, ".json")).get("interim"):
            for ending in (suffix, ".zip", ".json"):
                remove(blend.space.submission(selection, ending))


def _aside(selection: Selection) -> Selection:
    return replace(selection, name=f"{selection.name}@interim")


def _is_interim(space: Workspace, selection: Selection) -> bool:
    return "interim" in read_record(space.submission(selection, ".json"))
