"""Members as a user would write them, some with faults."""

import errno
import os
import signal
from pathlib import Path

import numpy as np
from scipy import sparse

import outfold


class Neighbours(outfold.Model):
    """The mean label of the training rows that share most words."""

    class Settings(outfold.Member):
        k: int = 5
        fault: str = ""
        notes: str = ""  # A folder in which to leave marks.

    def prepare(self, texts):
        return [set(str(text).split()) for text in texts]

    def first_time(self, name):
        mark = Path(self.settings.notes, name)
        return not mark.exists() and not mark.touch()

    def fit(self, items, labels, training):
        fault = self.settings.fault
        if fault == "raises":
            raise RuntimeError("no luck")
        if fault in ("disk", "interrupt", "death") and not self.first_time("started") and self.first_time("struck"):
            if fault == "disk":
                raise OSError(errno.ENOSPC, "No space left on device")
            os.kill(os.getpid(), signal.SIGINT if fault == "interrupt" else signal.SIGKILL)
        self.constant = fault == "collapses" or (fault == "collapses once" and self.first_time("collapsed"))
        self.items = items
        self.labels = {
            name: np.where(np.isnan(values), np.nanmean(values, 0), values) for name, values in labels.items()
        }

    def predict(self, items):
        shared = np.array([[0 if self.constant else len(item & other) for other in self.items] for item in items])
        nearest = np.argsort(-shared, kind="stable")[:, : self.settings.k]
        return {name: values[nearest].mean(1) for name, values in self.labels.items()}


class Columns(outfold.Model):
    """Predicts `stars` as the column `size`, and keeps what it was given."""

    class Settings(outfold.Member):
        targets: list[str] | None = ["stars"]
        lowercase: bool = True
        layers: int = 3
        table: str = "offset.txt"

        def data_files(self):
            return {"table": self.table}

    def prepare(self, texts):
        assert all(text.id and str(text).islower() for text in texts)
        return sparse.coo_matrix([[float(text.columns["size"])] for text in texts])

    def fit(self, items, labels, training):
        self.weights, self.losses = training.weights, [(1, np.float32(0.5))]

    def predict(self, items):
        assert isinstance(items, list)
        return {"stars": sparse.vstack(items).toarray()[:, 0] + float(self.context.files["table"].read_text())}


class Follower(Neighbours):
    """Takes over the model that the member `mine` fitted on the same fold."""

    class Settings(Neighbours.Settings):
        def starts_from(self):
            return ["mine"]

    def fit(self, items, labels, training):
        self.load(training.starts_from["mine"])


class OnStates(outfold.PooledModel):
    def fit(self, items, labels, training):
        self.slope = np.linalg.lstsq(np.array(items), np.nan_to_num(labels["stars"], nan=2.5), rcond=1e-2)[0]

    def predict(self, items):
        return {"stars": np.array(items) @ self.slope}
