"""Task: all that differs between one kind of target and another.

Three forms travel through it, each with an entry for every row:

- *truth*: the labels, as numbers. A row without a label holds NaN.
- *values*: predictions, as members give them and the blend mixes them.
- *answers*: what the metric scores and the submission holds. `decide` makes them from values.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import PrivateAttr
from pydantic import model_validator as validator

from outfold.errors import InputError, suggest
from outfold.tables.cells import NO_NUMBER, numbers, plain_label
from outfold.tables.checks import fault
from outfold.tasks.heads import Head
from outfold.tasks.metrics import FromTask, Metric
from outfold.tasks.own_functions import OwnFunction, OwnMetric
from outfold.tasks.ragged import Ragged, flat, has_label
from outfold.validation import Strict, Strings

KINDS: dict[str, type["Task"]] = {}
_TRIED_ROWS = 2000
Unit = Literal["row", "option", "token"]
Values = dict[str, Any]  # By target: an array, or a Ragged where the unit is the token.
Decision = dict[str, Any]  # What `decide` takes, such as {"threshold": 0.4}. An empty one is the plain decision.


class Task(Strict):
    """One target of a competition. The fields are the keys of its `[targets.<name>]` table.

    A subclass that gives `kind` a default is a new kind of target. As they stand, the methods suit one number a row.

    Example:
        class Count(Task):
            kind: str = "count"
            head = Value()
            metrics = {"mae": Metric(lambda truth, answers: abs(truth - answers).mean(), sign=-1, decided=True)}

            def decide(self, values, decision, table):
                return values.round().clip(0)
    """

    head: ClassVar[Head]
    metrics: ClassVar[Mapping[str, Metric]]
    unit: ClassVar[Unit] = "row"  # What a model scores. With any but the row, this is the competition's only target.
    has_columns: ClassVar[bool] = False  # Whether a prediction has a number for each of `classes`, or just one.
    stackable: ClassVar[bool] = False  # Whether a linear stacker may stand in for the blend's weights.
    is_condition: ClassVar[bool] = False  # Whether another target's `only_where` may name this one.
    answers_in_kind: ClassVar[bool] = False  # Whether, with no sample, the submission takes the training file's form.

    kind: str
    metric: str
    classes: Strings = []  # Filled from the training labels when left out.
    missing: Strings | None = None
    only_where: str | None = None
    higher_is_better: bool | None = None  # Of a user's own metric. When left out, it is found by trying the metric.
    probabilities: bool = False  # Whether a user's own metric scores probabilities, and not decisions.
    postprocess: str | None = None
    postprocess_ranges: dict[str, tuple[float, float]] = {}

    _name: str = PrivateAttr("")
    _text_column: str = PrivateAttr("")
    _folder: Path = PrivateAttr(Path())

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if isinstance(kind := cls.model_fields["kind"].default, str):
            KINDS.setdefault(kind, cls)

    @validator(mode="after")
    def _metric_exists(self) -> Self:
        if ":" not in self.metric and self.built_in_metric(self.metric) is None:
            others = [kind for kind, task in KINDS.items() if task.built_in_metric(self.metric)]
            remedy = f'Use kind = "{others[0]}", or another metric.' if others else suggest(self.metric, self.metrics)
            raise ValueError(f"'{self.metric}' is not a metric of a {self.kind} target. {remedy}")
        if ":" not in self.metric and (self.higher_is_better is not None or self.probabilities):
            raise ValueError("higher_is_better and probabilities describe a metric of your own; remove them")
        if self.postprocess is not None and ":" not in self.postprocess:
            raise ValueError('postprocess names a function as "module:function"')
        if self.postprocess_ranges and not self.postprocess:
            raise ValueError("postprocess_ranges needs a postprocess function")
        if any(low >= high for low, high in self.postprocess_ranges.values()):
            raise ValueError("each of postprocess_ranges is [lowest, highest]")
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("classes must all differ")
        return self

    def placed(self, name: str, text_column: str, folder: Path) -> Self:
        """This task as the target `name` of a competition with that first text column and that folder of modules."""
        task = self.model_copy()
        task._name, task._text_column, task._folder = name, text_column, folder
        return task

    @property
    def name(self) -> str:
        return self._name

    # Reading the files.

    @property
    def label_columns(self) -> list[str]:
        return [self.name]

    @property
    def input_columns(self) -> list[str]:
        """Columns that every file needs besides the id and the texts."""
        return []

    @property
    def verbatim_columns(self) -> list[str]:
        """Columns whose cells must keep their spaces and line ends."""
        return []

    def missing_cells(self, usual: frozenset[str] = NO_NUMBER) -> frozenset[str]:
        """The cells, in lower case, that mean "no label"."""
        return usual if self.missing is None else frozenset({"", *(plain_label(cell).lower() for cell in self.missing)})

    def settled(self, tables: Sequence[pd.DataFrame]) -> Self:
        """This task with what the TOML file left out, such as the classes, taken from the tables. Train is first."""
        return self

    def first_texts(self, table: pd.DataFrame) -> list[str]:
        """The first text column, as models read it."""
        return table[self._text_column].tolist()

    def options_of(self, table: pd.DataFrame) -> list[tuple[str, ...]]:
        return [()] * len(table)

    def read_labels(self, table: pd.DataFrame) -> Any:
        """The truth of each row."""
        return numbers(table, self.name, self.missing_cells())

    def strata(self, truth: Any, bins: int) -> np.ndarray:
        """A number for each row. Each fold gets an equal share of the rows of each number."""
        edges = np.nanquantile(truth, np.linspace(0, 1, bins + 1)[1:-1])
        return np.where(np.isnan(truth), np.nan, np.searchsorted(edges, truth))

    # Learning and predicting.

    @property
    def identity(self) -> tuple[Any, ...]:
        """What a trained model depends on. It is part of each job's hash."""
        return self.name, self.kind, self.classes if self.has_columns else None

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The range that predictions are clipped to."""
        return None

    @property
    def prediction_columns(self) -> list[str]:
        """The columns of the OOF file."""
        return [f"pred_{self.name}_{label}" for label in self.classes] if self.has_columns else [f"pred_{self.name}"]

    @property
    def width(self) -> int:
        return len(self.prediction_columns)

    def as_prediction(self, truth: Any, texts: Sequence[str]) -> Any:
        """Labels in the form of a perfect prediction, which is how members get them. `texts` are the first texts."""
        return truth

    def perfect(self, truth: Any, table: pd.DataFrame) -> Any:
        """`as_prediction` for the rows of a table. Only labels on tokens need its texts."""
        return self.as_prediction(truth, self.first_texts(table) if self.unit == "token" else ())

    def as_truth(self, labels: Any) -> Any:
        """The reverse of `as_prediction`."""
        return labels

    def link(self, outputs: np.ndarray) -> np.ndarray:
        """Values from a model's raw (rows, width) outputs."""
        values = self.head.link(outputs)
        return values if self.has_columns else values[:, 0]

    def checked(self, given: Any, texts: Sequence[str]) -> Any:
        """Values from whatever a model, a file or a function gave for these rows. ValueError says what is wrong."""
        values, shape = np.asarray(given, dtype=float), (len(texts), self.width)[: 1 + self.has_columns]
        if values.shape != shape:
            raise ValueError(f"have the shape {values.shape}, not {shape}")
        return self._in_range(values)

    def _in_range(self, values: Any) -> Any:
        if not np.isfinite(flat(values)).all():
            raise ValueError("are not finite")
        if self.head.gives_probabilities and not ((flat(values) >= 0) & (flat(values) <= 1 + 1e-6)).all():
            raise ValueError("are not probabilities")
        return values.clip(*self.bounds) if self.bounds else values

    def prediction_cells(self, values: Any) -> dict[str, Any]:
        """Values as the columns of the OOF file."""
        return dict(zip(self.prediction_columns, values.reshape(len(values), self.width).T, strict=True))

    def read_predictions(self, table: pd.DataFrame) -> Any:
        """The reverse of `prediction_cells`, from a file that may be anyone's."""
        columns = []
        for column in self.prediction_columns:
            values = table[column].to_numpy() if table[column].dtype == float else numbers(table, column)
            if (bad := np.isnan(values)).any():
                raise fault(table, column, bad, "but every row needs a prediction. Fill it in.")
            if self.head.gives_probabilities and (bad := (values < 0) | (values > 1 + 1e-6)).any():
                raise fault(table, column, bad, "which is not a probability. Store values from 0 to 1.")
            columns.append(values)
        return np.column_stack(columns) if self.has_columns else columns[0]

    # Deciding and scoring. `table` holds the rows' own cells, without their labels. While blending it has no columns
    # if the unit is the row and the user has no function of their own, since nothing reads them then.

    @classmethod
    def built_in_metric(cls, name: str) -> Metric | None:
        return cls.metrics.get(name)

    def own_functions(self) -> dict[str, OwnFunction]:
        """The user's metric and post-processing, by their keys."""
        named = {"metric": self.metric, "postprocess": self.postprocess or ""}
        return {key: OwnFunction(reference, self._folder) for key, reference in named.items() if ":" in reference}

    def scorer(self) -> Metric:
        """The target's metric."""
        if metric := self.built_in_metric(self.metric):
            return metric.function(self) if isinstance(metric, FromTask) else metric
        sign = -1 if self.higher_is_better is False else 1
        return OwnMetric(sign, self.decides, function=OwnFunction(self.metric, self._folder), readable=self.readable)

    def directed(self, truth: Any, table: pd.DataFrame) -> Self:
        """This task, knowing which way a user's own metric is better: the way of perfect answers against poor ones.

        It also tries the user's functions once, so that a fault in them shows before any training.
        """
        if not (functions := self.own_functions()):
            return self
        rows = np.flatnonzero(has_label(truth))[:_TRIED_ROWS]
        truth, table = truth[rows], table.iloc[rows]
        if "postprocess" in functions and (
            unknown := set(self.postprocess_ranges) - set(functions["postprocess"].parameters)
        ):
            raise InputError(f"{self.postprocess} has no parameter '{min(unknown)}'. Correct postprocess_ranges.")
        if "metric" not in functions:
            return self
        perfect = self.perfect(truth, table)
        noise = np.random.default_rng(0).permutation(flat(perfect))
        poor = perfect.like(noise) if isinstance(perfect, Ragged) else noise
        best, worst = (self.score(truth, self.decide(values, {}, table), table) for values in (perfect, poor))
        if self.higher_is_better is None and not abs(best - worst) > 0:
            raise InputError(
                f"{self.metric} gives perfect answers {best} and shuffled ones {worst}. Correct it, or set "
                f"higher_is_better under [targets.{self.name}]."
            )
        return self if self.higher_is_better is not None else self.model_copy(update={"higher_is_better": best > worst})

    @property
    def decides(self) -> bool:
        """Whether the answers are decisions, such as classes, and not the values themselves."""
        metric = self.built_in_metric(self.metric)
        return metric.decided if metric else self.head.gives_probabilities and not self.probabilities

    @property
    def has_threshold(self) -> bool:
        """Whether the decision has a `threshold`, which a profile may pin."""
        return False

    def decide(self, values: Any, decision: Decision, table: pd.DataFrame) -> Any:
        return values.clip(*self.bounds) if self.bounds else values

    def decisions(self, truth: Any, values: Any) -> list[Decision]:
        """Sensible decisions to start tuning from, all with the same keys. Empty where there is nothing to tune."""
        return []

    def score(self, truth: Any, answers: Any, table: pd.DataFrame) -> float:
        """The score of the labelled rows, or NaN where there are none."""
        known = has_label(truth)
        if not known.all():
            truth, answers, table = truth[known], answers[known], table[known]
        return self.scorer().score(truth, answers, table) if known.any() else float("nan")

    def other_scores(self, truth: Any, values: Any, answers: Any, table: pd.DataFrame) -> dict[str, float]:
        """Scores of labelled rows to show beside the metric."""
        return {}

    def constant_answers(self, truth: Any, table: pd.DataFrame) -> list[Any]:
        """Answers for these labelled rows that need no model. The best of them is the baseline."""
        labels = self.perfect(truth, table)
        return [self.decide(np.broadcast_to(labels.mean(0), labels.shape), {}, table)]

    # The submission.

    @property
    def answer_forms(self) -> list[list[str]]:
        """Each set of columns that can hold the answers. A sample chooses one; without one it is the first."""
        return [self.label_columns]

    @property
    def answer_columns(self) -> list[str]:
        return self.answer_forms[0]

    @property
    def may_answer_nothing(self) -> bool:
        """Whether an empty cell is an answer."""
        return False

    def fitted_to_sample(self, sample: pd.DataFrame, columns: list[str]) -> Self:
        """This task, spelling its answers as these columns of the sample do. A form it cannot fill is refused."""
        return self

    def answer_cells(self, answers: Any, table: pd.DataFrame) -> list[Any]:
        """Answers as the cells of each of `answer_columns`."""
        return list(answers.reshape(len(answers), -1).T)

    def read_answers(self, submission: pd.DataFrame, columns: list[str], table: pd.DataFrame) -> Any:
        """The reverse of `answer_cells`, from a file that may be anyone's. An empty cell gives NaN."""
        values = [numbers(submission, column) for column in columns]
        for column, found in zip(columns, values, strict=True):
            if "log_loss" in self.metric and (bad := (found < 0) | (found > 1)).any():
                raise fault(submission, column, bad, "which is not a probability. Use values from 0 to 1.")
        return np.column_stack(values) if len(values) > 1 or self.has_columns else values[0]

    # Showing.

    def label_cells(self, truth: Any, table: pd.DataFrame) -> dict[str, Any]:
        """Labels as the OOF file and the pandas API show them, by column."""
        return {self.name: truth}

    def shown(self, truth: Any, table: pd.DataFrame) -> Any:
        """Each row's label as one cell."""
        return next(iter(self.label_cells(truth, table).values()))

    def shown_prediction(self, values: Any, table: pd.DataFrame) -> Any:
        """Each row's prediction as one cell."""
        return values

    def readable(self, truth: Any, answers: Any, table: pd.DataFrame) -> tuple[Any, Any]:
        """Labels and answers as a user's own metric gets them."""
        return truth, answers

    def errors(self, truth: Any, values: Any, table: pd.DataFrame) -> np.ndarray:
        """How far off each labelled row's prediction is."""
        return values - truth


def task_class(kind: Any, where: str) -> type[Task]:
    """The class of a kind of target. `where` names the file and key, for the message."""
    if not isinstance(kind, str) or kind not in KINDS:
        problem = "is missing" if kind is None else f"is '{kind}', not a kind of target"
        raise InputError(f"{where}.kind {problem}. {suggest(str(kind), KINDS)}")
    return KINDS[kind]
