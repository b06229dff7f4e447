"""One file for each kind of target, and the metrics. Importing a kind's file makes it known."""

from outfold.tasks import binary, choice, multiclass, multilabel, one_hot, regression, span, tags  # noqa: F401
from outfold.tasks.base import KINDS, Task, Values

__all__ = ["KINDS", "Task", "Values"]
