"""An exported folder proves itself: it predicts in another process and folder, with the hub off and its cache empty."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from outfold.data.dataset import read_frame
from outfold.delivery.inference import Ensemble
from outfold.delivery.layout import Layout
from outfold.delivery.timing import MOST_ROWS, Timing
from outfold.errors import InputError

_MADE_UP = "These words are made up , and stand in for a row of the test file ."
_SCRIPT = """
import time
started = time.perf_counter()
import json, sys
from pathlib import Path
sys.path.insert(0, sys.argv[1])
import pandas as pd
from outfold.delivery import inference, timing
ensemble, table = inference.from_export(Path(sys.argv[1])), pd.read_pickle("rows.pickle")
Path("timing.json").write_text(json.dumps(timing.measure(ensemble, ensemble.rows_of(table), started)))
ensemble.predict(table.iloc[:1])
"""


def made_up_rows(ensemble: Ensemble) -> pd.DataFrame:
    """A table with every column that the ensemble is known to read."""
    competition = ensemble.competition
    others = [column for factory in ensemble.factories for column in factory.needed("column")]
    columns = [
        competition.id,
        *filter(None, competition.files.ids.values()),
        *Layout(**ensemble.record["layout"]).copied,
    ]
    cells = {column: ["1", "2"] for column in [*columns, *others]}  # These serve as ids, numbers and categories.
    cells |= {column: [f"{_MADE_UP} {place}", f"{place} {_MADE_UP}"] for place, column in enumerate(competition.text)}
    for task in competition.targets.values():
        lines = 2 if len(task.input_columns) == 1 else 1  # One column may hold all the options, one a line.
        for column in task.input_columns:
            cells.setdefault(column, ["\n".join(f"{column} {line}" for line in range(lines))] * 2)
    return read_frame(competition, pd.DataFrame(cells), "the made-up rows")


def try_out(folder: Path, table: pd.DataFrame) -> Timing:
    """Predict some of the table's rows with the folder's own code, and say how long that takes."""
    with tempfile.TemporaryDirectory() as empty:
        table.sample(min(len(table), MOST_ROWS), random_state=0).to_pickle(Path(empty, "rows.pickle"))
        caches = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "SENTENCE_TRANSFORMERS_HOME")
        environment = os.environ | dict.fromkeys(caches, empty) | {"HF_HUB_OFFLINE": "1"}
        command = [sys.executable, "-B", "-c", _SCRIPT, str(folder)]
        trial = subprocess.run(command, cwd=empty, env=environment, capture_output=True, text=True, check=False)
        if not trial.returncode:
            return Timing(*json.loads(Path(empty, "timing.json").read_text()))
    lines = trial.stderr.strip().splitlines() or [f"exit code {trial.returncode}"]
    cause = next((line for line in reversed(lines) if "Error: " in line), lines[-1]).replace(f"{folder}/", "")
    raise InputError(
        f"Nothing was exported, because the folder could not predict {table.attrs['path']} by itself ({cause[:300]}). "
        "A class of your own must name each backbone in its Settings.backbones(), and each file in data_files(), and "
        "open them through self.context.files. Code that reads other columns needs the test file in its place."
    )
