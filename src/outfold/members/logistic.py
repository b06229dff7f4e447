"""scikit-learn's logistic regression, whose options differ between the latest release and those of hosted notebooks."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_DUAL = {"solver": "liblinear", "dual": True, "tol": 0.1, "random_state": 0}


def logistic_regression(c: float = 1.0, **options: Any) -> Any:
    """An unfitted model. `c` is the inverse of the penalty's strength."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(max_iter=500, **options)
    return model.set_params(**({"alpha": 1 / c} if "alpha" in model.get_params() else {"C": c}))


@contextmanager
def sparse_regression(c: float, is_yes_or_no: bool) -> Iterator[Any]:
    """A model for many sparse features, to be fitted inside the `with` block.

    On a yes or no, the dual solver finds the same optimum three times as fast as any other. It is deprecated since
    scikit-learn 1.10, and is used for as long as it is there.
    """
    has_dual = "dual" in logistic_regression().get_params()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The (solver 'liblinear'|parameter 'dual') was deprecated", FutureWarning)
        yield logistic_regression(c, **(_DUAL if is_yes_or_no and has_dual else {"solver": "newton-cg"}))
