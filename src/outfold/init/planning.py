"""Choosing the members that fit a time budget on this data and machine."""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from outfold.config import Competition, Member, settings_class
from outfold.config.models import FOR_UNIT
from outfold.data.dataset import Dataset
from outfold.errors import InputError
from outfold.init import recipes, traits
from outfold.runs import cost
from outfold.runs.machine import Machine
from outfold.runs.workload import Workload, workload_of

Members = dict[str, dict[str, Any]]  # As the TOML file has them.
_PLANNED_SHARE = 0.9  # Of the budget. The rest is for the error of the estimate.
_MOST_CPU_MEMORY = 10e9  # Bytes. Python and the tables come on top.
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600}


def parse_budget(budget: str) -> float:
    """The seconds in a time such as 90s, 20m, 2h or 1h30m."""
    part = r"(\d+(?:\.\d+)?)\s*(min|[smh])\s*"
    seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(part, budget.lower()))
    if not re.fullmatch(f"({part})+", budget.lower()) or not seconds:
        raise InputError(f"The budget '{budget}' is not a time. Write it like 90s, 20m or 2h.")
    return seconds


@dataclass(frozen=True)
class Planner:
    work: Workload
    machine: Machine
    seconds: float
    disk: float
    family: str  # A key of `recipes.BACKBONES`.
    members: Members
    codes: Sequence[str] = ()  # Text columns beside a pair that hold codes, such as A47. A backbone cannot read them.
    siblings: str | None = None  # A text column whose values each come with many rows, as a query does.

    def costs(self) -> dict[str, cost.Cost]:
        settings = {name: self.settings(keys) for name, keys in self.members.items()}
        return cost.estimate(settings, self.work, self.machine)

    def fits(self) -> bool:
        needed = cost.total(self.costs().values())
        memory = self.machine.memory if self.machine.is_gpu else min(self.machine.memory, _MOST_CPU_MEMORY)
        return (
            needed.seconds <= _PLANNED_SHARE * self.seconds - cost.other_seconds(self.work, self.machine)
            and needed.disk <= self.disk
            and needed.memory <= memory
        )

    @property
    def _sort(self) -> str:
        """The key of the recipes for this competition."""
        if self.work.kind == "span":
            return "span"
        return "pair" if self.work.unit == "row" and self.family == "pairs" else self.work.unit

    def filled(self) -> "Planner":
        """With the members that fit, once time is set aside for any that stack on them."""
        can_stack = find_spec("lightgbm") and self.work.outputs <= recipes.MOST_TREE_OUTPUTS
        stacks = recipes.STACKS.get(self._sort, {}) if can_stack else {}
        trial = replace(self, members=self.members | self._stacks_on(self.members, stacks))
        if not trial.fits():
            return self._with_backbones()
        aside = sum(own.seconds for name, own in trial.costs().items() if name not in self.members)
        members = replace(self, seconds=self.seconds - aside / _PLANNED_SHARE)._with_backbones().members
        return replace(self, members=members | self._stacks_on(members, stacks))

    def _stacks_on(self, members: Members, stacks: Members) -> Members:
        return {name: self._trees(keys | {"oofs": list(members)}) for name, keys in stacks.items()}

    def _trees(self, keys: dict[str, Any]) -> dict[str, Any]:
        """With the codes and the siblings. A small backbone compares those by their meaning, if that is quick."""
        keys = keys | ({"categorical": list(self.codes)} if self.codes else {})
        if not self.siblings:
            return keys
        keys |= {"siblings": self.siblings} | ({"text": self._worded_columns()} if self.codes else {})
        by_meaning = keys | recipes.by_meaning(self.family)
        seconds = replace(self, members={"trees": by_meaning}).costs()["trees"].seconds
        return by_meaning if seconds <= recipes.MOST_SHARE_FOR_MEANING * self.seconds else keys

    def _worded_columns(self) -> list[str]:
        return [column for column in self.work.columns if column not in self.codes]

    def _with_backbones(self) -> "Planner":
        """With the strongest backbone whose first step fits, then every further step that does, then more of each."""
        for route, length in self._ways():
            if plan := self._with(route.steps[0], [route.backbone], length):
                return plan._along(route, length)._with_more_epochs()._with_more_seeds()
        return self

    def _ways(self) -> list[tuple[recipes.Route, int]]:
        """Each route with each `max_length`, from the strongest."""
        lengths = [length for length in recipes.MAX_LENGTHS if length >= np.quantile(self.work.lengths, 0.98)]
        longest = lengths[0] if lengths else recipes.MAX_LENGTHS[-1]
        # Cutting long texts to a half costs less than a much smaller backbone does.
        shorter = [length for length in recipes.MAX_LENGTHS[::-1] if max(128, longest // 2) <= length < longest]
        routes = recipes.routes(self.family, self._sort, self.work.train_rows, self.machine.is_gpu)
        last = recipes.last_resorts(self.family, self._sort, self.work.train_rows)
        allowed = (longest, *shorter)
        return [*product(routes, allowed), *((route, length) for length in allowed for route in last)]

    def _along(self, route: recipes.Route, length: int) -> "Planner":
        plan = self
        for step in route.steps[1:]:
            cached = [own for own in route.second if own in plan._backbones()]
            # An SVR alone is not worth a new cache.
            second = cached if cached or step.model == "frozen" else route.second
            plan = plan._with(step, second if step.second else [route.backbone], length) or plan
        if self.machine.is_gpu and find_spec("peft") and self.work.unit in settings_class("decoder").units:
            plan = plan._with(recipes.DECODER_STEP, recipes.DECODERS, length) or plan
        return plan

    def _with(self, step: recipes.Step, backbones: list[str], max_length: int) -> "Planner | None":
        for backbone in backbones:
            for variant in step.variants:
                name, keys = self._member(step, backbone, variant, max_length)
                plan = self._adding(name, keys)
                if name not in self.members and plan.fits():
                    return plan
        return None

    def _member(
        self, step: recipes.Step, backbone: str, variant: Mapping[str, Any], max_length: int
    ) -> tuple[str, dict[str, Any]]:
        depth, settings = cost.shape_of(backbone).layers, dict(variant)
        if self.work.train_rows < recipes.FEW_ROWS and settings.pop("adversarial", None):
            settings |= recipes.ON_FEW_ROWS
        name, first = _short_name(backbone), round(step.start * depth)
        keys: dict[str, Any] = {"model": step.model, "backbone": backbone, "max_length": max_length}
        if step.model == "frozen":
            name, keys["layer"] = f"{name}-svr{first}", first
        elif count := settings.pop("count", None):
            first = max(0, min(first, depth - count))
            keys["layers"] = [first, min(first + count, depth)]
            name = f"{name}-{first}" + (f"to{keys['layers'][1]}" if count > 1 else "")
        columns = self.work.columns
        if step.swapped:
            longest = sorted(columns, key=lambda column: -columns[column])[:2]
            name, keys["text"] = f"{name}-swapped", [column for column in reversed(list(columns)) if column in longest]
        elif self.codes and not self.machine.is_gpu:
            keys["text"] = self._worded_columns()
        if first and not self.machine.is_gpu:
            keys |= recipes.CACHED_ON_A_CPU
        if self.work.unit == "row":  # Windows cover all tokens, and a choice keeps what bears on its question.
            keys["keep"] = "both"
        return name, keys | settings

    def _adding(self, name: str, keys: dict[str, Any]) -> "Planner":
        """Members on one backbone run from low layers to high, so that each cache goes on from the last."""
        members, backbones = self.members | {name: keys}, [*self._backbones(), keys.get("backbone")]

        def place(name: str) -> tuple[int, bool, int]:
            own = members[name]
            first = own.get("layer") or own.get("layers", [0])[0]
            return backbones.index(own.get("backbone")), name.endswith("-swapped"), first

        return replace(self, members={name: members[name] for name in sorted(members, key=place)})

    def _backbones(self) -> list[str | None]:
        return [keys.get("backbone") for keys in self.members.values()]

    def _with_more_epochs(self) -> "Planner":
        plan = self
        for epochs in recipes.LONGER_EPOCHS:
            for name, keys in self.members.items():
                if (
                    keys.get("epochs", epochs) < epochs
                    and (more := plan._adding(name, keys | {"epochs": epochs})).fits()
                ):
                    plan = more
        return plan

    def _with_more_seeds(self) -> "Planner":
        plan = self
        for count in range(2, recipes.MOST_SEEDS + 1):
            for name, keys in self.members.items():
                if "epochs" in keys and (more := plan._adding(name, keys | {"seeds": list(range(count))})).fits():
                    plan = more
        return plan

    def settings(self, keys: Mapping[str, Any]) -> Member:
        values = {**keys, **FOR_UNIT.get((keys["model"], self.work.unit), {})}
        return settings_class(values["model"])(**values)


def first_member(unit: str) -> Members:
    """The cheap linear member that every plan starts with."""
    return {"tfidf": {"model": "choice_linear" if unit == "option" else "linear"}}


def plan_members(competition: Competition, data: Dataset, seconds: float, machine: Machine, workdir: Path) -> Planner:
    existing = next(folder for folder in (workdir.absolute(), *workdir.absolute().parents) if folder.exists())
    disk = 0.8 * shutil.disk_usage(existing).free
    work = workload_of(competition, data)
    family = traits.family_of(data)
    codes = traits.code_columns(competition.text, data) if family == "pairs" and work.unit == "row" else []
    siblings = traits.siblings_column(competition, data) if work.unit == "row" else None
    return Planner(work, machine, seconds, disk, family, first_member(work.unit), codes, siblings).filled()


def _short_name(backbone: str) -> str:
    return re.sub(r"^(nli|all|paraphrase)-|-(v\d|l\d+|instruct)", "", backbone.rpartition("/")[2].lower())
