"""Members as a user would write them, some with faults."""

import errno
import os
import signal
from pathlib import Path

import numpy as np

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
        self.labels = {name: np.where(np.isnan(its), np.nanmean(its, 0), its) for name, its in labels.items()}

    def predict(self, items):
        shared = np.array([[0 if self.constant else len(item & other) for other in self.items] for item in items])
        nearest = np.argsort(-shared, kind="stable")[:, : self.settings.k]
        return {name: its[nearest].mean(1) for name, its in self.labels.items()}
