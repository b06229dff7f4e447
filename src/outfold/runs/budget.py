"""What a run is expected to cost, and keeping it to its time when the machine turns out slower than that."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from outfold.config import Member
from outfold.runs import cost
from outfold.runs.plan import Plan
from outfold.runs.workload import Workload, workload_of

NO_TIME = "it did not fit the budget; run again to add it"


class Forecast:
    """The costs of the members that have jobs to do. Users' own classes cannot be foreseen."""

    def __init__(self, plan: Plan, todo: Mapping[str, Sequence[object]]) -> None:
        self._plan = plan
        self._left = {name: len(jobs) / len(plan.members[name].jobs) for name, jobs in todo.items() if jobs}
        factories = [plan.members[name].factory for name in self._left]
        self.known: dict[str, Member] = {own.name: own.settings for own in factories if not own.needed("code")}
        self.unknown = sorted(self._left.keys() - self.known)
        self.on_backbones = [name for name, settings in self.known.items() if settings.backbones()]
        self.stacks = [name for name in self.known if plan.members[name].factory.needed("oofs")]
        self.essential = _essential(plan)

    @cached_property
    def _work(self) -> Workload:
        space, learned, added = self._plan.space, {}, {}
        for name in self.known:
            parts = self._plan.members[name].learned_parts()
            learned[name] = sum(len(part.rows) for part in parts)
            own_files = {part.split for part in parts} - space.data.splits.keys()
            added[name] = sum(len(self._plan.splits[split]) for split in own_files)
        work = replace(workload_of(space.competition, space.data), learned_rows=learned, added_rows=added)
        # One fit on all rows is as much training as two folds.
        return replace(work, folds=2) if self._plan.protocol == "dev" else work

    def costs(self, names: Sequence[str]) -> dict[str, cost.Cost]:
        """For these known members, if no others run."""
        from outfold.runs.machine import measure

        members = {name: self.known[name] for name in names}
        machine = measure(int8=any(getattr(settings, "int8", False) for settings in members.values()))
        return cost.estimate(members, self._work, machine, self._left)


def _essential(plan: Plan) -> set[str]:
    """The members that a submission cannot do without: the pinned ones, each target's first, and those they need."""
    profile, covered = plan.selection.profile, set[str]()
    names = {name for weights in profile.weights.values() for name in weights}
    for name, planned in plan.members.items():
        if name in profile.members and planned.factory.targets.keys() - covered:
            names.add(name)
            covered.update(planned.factory.targets)
    for name in reversed(plan.members):
        if name in names:
            names.update(plan.members[name].upstream)
    return names


class Budget:
    """Decides, before each member, whether it would end by `deadline`. One that has begun is never stopped.

    `clock` tells the time in seconds.
    """

    def __init__(self, forecast: Forecast, deadline: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._forecast, self._deadline, self._clock = forecast, deadline, clock
        self._admitted: list[str] = []  # Of the members with a backbone.
        self._started = 0.0  # When the first of them did.

    def admits(self, name: str) -> bool:
        """The first member with a backbone always runs, since the entry would be poor without it. It sets the pace."""
        if name not in self._forecast.on_backbones:
            return True
        now = self._clock()
        if not self._admitted:
            self._started = now
        elif name not in self._forecast.essential:
            costs = self._forecast.costs([*self._admitted, name, *self._stacks_after(name)])
            pace = (now - self._started) / cost.total(map(costs.pop, self._admitted)).seconds
            if now + pace * cost.total(costs.values()).seconds > self._deadline:
                return False
        self._admitted.append(name)
        return True

    def _stacks_after(self, name: str) -> list[str]:
        """They run with this member or without it, so it must leave them their time."""
        order = list(self._forecast.known)
        return [stack for stack in self._forecast.stacks if order.index(stack) > order.index(name)]
