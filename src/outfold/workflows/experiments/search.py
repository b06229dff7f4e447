"""Optuna's part in tuning: which settings come next, and which trials to give up.

The finished trials live in the log, not in a database of Optuna's. Each question goes to a new study that is told all
of them, so a search that was killed goes on where it stopped.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from outfold.workflows.experiments.search_space import Range, SearchSpace
from outfold.workflows.experiments.variants import Changes

_RANDOM_TRIALS = 5  # Before the sampler goes by the results.
_ATTEMPTS = 200  # At finding settings that are new. Then the search space counts as used up.


@dataclass
class Trial:
    changes: dict[str, Any]
    state: str = "running"  # Then "complete", "pruned" or "failed".
    gains: list[float] = field(default_factory=list)  # Over the unchanged member: on one fold, on two, and so on.
    seconds: float = 0.0


class Search:
    def __init__(self, ranges: SearchSpace, unchanged: Changes, trials: Sequence[Trial]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.ranges, self.trials = ranges, list(trials)
        self._unchanged = {key: unchanged.get(key) for key in ranges}
        self._distributions = {key: _distribution(values) for key, values in ranges.items()}

    @property
    def best(self) -> Trial | None:
        complete = (trial for trial in self.trials if trial.state == "complete")
        return max(complete, key=lambda trial: trial.gains[-1], default=None)

    def propose(self) -> Trial | None:
        """Start a trial with settings that none has had, if there are any."""
        study, seen = self._study(), [self._unchanged, *(trial.changes for trial in self.trials)]
        for attempt in range(_ATTEMPTS):
            seed = len(self.trials) * _ATTEMPTS + attempt
            if attempt < 3:
                study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
            else:  # It keeps coming back to settings that have been tried.
                study.sampler = optuna.samplers.RandomSampler(seed)
            params = study.ask(dict(self._distributions)).params
            changes = {key: _setting(values, params[key]) for key, values in self.ranges.items()}
            if changes not in seen:
                self.trials.append(Trial(changes))
                return self.trials[-1]
        return None

    def is_hopeless(self, trial: Trial) -> bool:
        """Whether it is behind the median of the complete trials after as many folds."""
        running = self._study().ask()
        running.report(trial.gains[-1], len(trial.gains))
        return running.should_prune()

    def _study(self) -> optuna.Study:
        study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(n_startup_trials=2))
        steps = max((len(trial.gains) for trial in self.trials), default=0)
        with suppress(ValueError, TypeError):  # The member's own settings may lie outside the ranges.
            study.add_trial(self._told(Trial(self._unchanged, "complete", [0.0] * max(steps, 1))))
        study.add_trials(self._told(trial) for trial in self.trials if trial.state in ("complete", "pruned"))
        return study

    def _told(self, trial: Trial) -> optuna.trial.FrozenTrial:
        params = {
            key: values.index(trial.changes[key]) if isinstance(values, list) else trial.changes[key]
            for key, values in self.ranges.items()
        }
        return optuna.trial.create_trial(
            state=TrialState[trial.state.upper()],
            params=params,
            distributions=dict(self._distributions),
            value=trial.gains[-1],
            intermediate_values=dict(enumerate(trial.gains, 1)),
        )


def _distribution(values: Range | list[Any]) -> BaseDistribution:
    if isinstance(values, list):  # By place, since Optuna takes no lists or tables as choices.
        return CategoricalDistribution(range(len(values)))
    if values.is_whole:
        return IntDistribution(int(values.low), int(values.high), values.log)
    return FloatDistribution(values.low, values.high, values.log)


def _setting(values: Range | list[Any], param: Any) -> Any:
    if isinstance(values, list):
        return values[param]
    return param if values.is_whole else float(min(max(float(f"{param:.3g}"), values.low), values.high))
