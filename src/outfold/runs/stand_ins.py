"""Stand-ins for the stacks that a budget has cost some of the members that they read.

A stack often gains more than the last member under it, so it should not be lost with that one. Its stand-in has a name
of its own. The stack itself stays missing, and the next run trains it on all its members.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from outfold.console import note
from outfold.runs.budget import NO_TIME
from outfold.runs.plan import Plan


def with_stand_ins(plan: Plan, left_out: Mapping[str, str], has_time_for: Callable[[str], bool]) -> Plan | None:
    """The plan of the members that were finished and the stand-ins that read them, if there are any of those."""
    space, profile = plan.space, plan.selection.profile
    names = [name for name in profile.members if name not in left_out]
    for name in (name for name in profile.members if left_out.get(name) == NO_TIME):
        read = getattr(plan.members[name].factory.settings, "oofs", [])
        finished = [member for member in read if member not in left_out]
        if finished in ([], read) or not has_time_for(name):
            continue
        stand_in = name
        while stand_in in space.competition.members:
            stand_in += "-partial"
        note(f"{stand_in} stands in for {name}, and reads only {', '.join(finished)}.")
        space = space.with_member(stand_in, {"like": name, "oofs": finished})
        names.append(stand_in)
    if space is plan.space:
        return None
    return Plan(space, replace(plan.selection, profile=profile.model_copy(update={"members": names})))
