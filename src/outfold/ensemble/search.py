"""One seeded, in-memory Optuna study."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np


def search(
    gain: Callable[[np.ndarray], float], seeds: Sequence[np.ndarray], bounds: np.ndarray, trials: int
) -> np.ndarray:
    """The best point within `bounds` (a low and a high for each coordinate). Ties go to the earliest seed."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = {str(i): optuna.distributions.FloatDistribution(low, high) for i, (low, high) in enumerate(bounds.tolist())}
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=0, multivariate=True)
    study = optuna.create_study(direction="maximize", sampler=sampler)

    def finite_gain(point: np.ndarray) -> float:
        return max(gain(point), -1e30)

    for seed in seeds:
        point = seed.clip(*bounds.T)
        params = dict(zip(space, point.tolist(), strict=True))
        study.add_trial(optuna.trial.create_trial(params=params, distributions=dict(space), value=finite_gain(point)))
    for _ in range(trials):
        trial = study.ask(dict(space))
        study.tell(trial, finite_gain(np.array([trial.params[key] for key in space])))
    best = max(study.get_trials(deepcopy=False), key=lambda trial: trial.values[0])
    return np.array([best.params[key] for key in space])
