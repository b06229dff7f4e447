"""The stored predictions that may be used. Asking trains nothing, downloads nothing and writes nothing."""

from dataclasses import replace

from outfold.config import Profile
from outfold.console import note
from outfold.errors import InputError, OutfoldError
from outfold.runs import store
from outfold.runs.plan import Plan
from outfold.runs.records import read_record
from outfold.runs.selection import Selection
from outfold.runs.workspace import Workspace


class Results:
    def __init__(self, space: Workspace, selection: Selection) -> None:
        self.space, self.selection = space, selection
        self._plans: dict[str, Plan] = {}

    def read(self, member: str) -> store.Stored:
        """A member's predictions, refused unless they are current."""
        files, protocol = store.paths(self.space, member), self.selection.profile.protocol
        trained_under = read_record(files["record"]).get("protocol", protocol)
        if self.selection.any_protocol and trained_under != "dev":  # With and without dev, the OOF rows are the same.
            protocol = trained_under
        plan = self._plan(protocol)
        if (state := plan.state(member)) == "current":
            return store.read(self.space, self.selection, member)
        if state == "stale" and trained_under != protocol:
            problem = f"was trained under the protocol '{trained_under}', not '{protocol}'."
        elif state == "stale" and member in plan.refused:
            problem = f"is not current. {plan.refused[member]}"
        else:
            problem = _PROBLEMS[state]
        raise InputError(f"{files['oof']} {problem} Run: outfold train {self.space.reference} with the same options.")

    def _plan(self, protocol: str) -> Plan:
        if protocol not in self._plans:
            has_dev = "dev" in self.space.data.splits
            profile = self.selection.profile.model_copy(update={"protocol": protocol if has_dev else "folds"})
            self._plans[protocol] = Plan(self.space, replace(self.selection, profile=profile), download=False)
        return self._plans[protocol]


_PROBLEMS = {
    "missing": "does not exist yet.",
    "stale": "comes from other data, folds, settings, code or weights.",
    "damaged": "or a file beside it is damaged.",
}


def current_members(space: Workspace) -> list[str]:
    """The members whose OOF files are current, teammates' included."""
    stored, names = space.stored_members(), []
    results = Results(space, Selection("all", Profile.model_construct(members=stored), any_protocol=True))
    for name in stored:
        try:
            results.read(name)
            names.append(name)
        except OutfoldError as error:
            note(f"{name} is left out: {error}")
    if not names:
        raise InputError(f"{space.oof} has no OOF file of the present data. Run: outfold train {space.reference}")
    return names
