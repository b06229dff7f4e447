"""All that is worth checking when a GPU is at hand, in one JSON file. It needs no network and no data.

python benchmarks/gpu.py                          all four parts, into gpu.json
python benchmarks/gpu.py --only tests decoder     some of them; the file keeps the others' results
python benchmarks/gpu.py --small                  sizes for a CPU, to see that the script works

Each part is stopped before ten minutes are up, and the file is written after each, so it suits a machine that is
lent for short turns. Weights are random and texts are made up, so there are times here and no scores.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import made_up

from outfold.init.planning import parse_budget
from outfold.runs.cost import SHAPES

HERE = Path(__file__).parent
PART_SECONDS = 570
LAST_LINES = 30  # Of the output of a part that fails.


class Part:
    """Runs one part's commands in a folder of its own, until the part's time is up."""

    def __init__(self, folder, is_small):
        self.folder, self.is_small, self.started = folder, is_small, time.monotonic()

    def python(self, *arguments, check=True):
        """The seconds that a Python process takes."""
        began, command = time.monotonic(), [sys.executable, *map(str, arguments)]
        with (self.folder / "output").open("a") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, cwd=HERE.parent, start_new_session=True)
        try:
            process.wait(PART_SECONDS - (began - self.started))
        finally:
            if process.poll() is None:  # Its own children must let go of the GPU too.
                os.killpg(process.pid, signal.SIGKILL)
        if check and process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return time.monotonic() - began

    def results_of(self, script, *arguments):
        self.python(HERE / script, *arguments, "--json", self.folder / "results.json")
        return json.loads((self.folder / "results.json").read_text())


def tests(part):
    chosen = ["tests/test_metrics.py"] if part.is_small else ["--numprocesses", min(8, os.cpu_count())]
    part.python("-m", "pytest", "-q", *chosen, f"--junitxml={part.folder / 'tests.xml'}", check=False)
    suite = ElementTree.parse(part.folder / "tests.xml").find("testsuite")
    failed = {
        f"{case.get('classname')}::{case.get('name')}": fault.text[-1500:]
        for case in suite
        for fault in case
        if fault.tag in ("failure", "error")
    }
    return {"ok": not failed, "tests": int(suite.get("tests")), "skipped": int(suite.get("skipped")), "failed": failed}


def encoder(part):
    sizes = ["--rows", 64, "--scored", 32] if part.is_small else ["--rows", 8000, "--epochs", 3]
    return part.results_of("speed.py", "--random-weights", "--only", "whole", "cached", "predict", *sizes)


def decoder(part):
    sizes = ["--rows", 40, "--scored", 16] if part.is_small else ["--rows", 4000]
    return part.results_of("decoder_speed.py", "--random", *sizes)


def budget(part):
    """Plans for a budget and runs the whole plan, to see how far off the planner's estimates are."""
    limit, rows = ("1m", 400) if part.is_small else ("6m", 8000)
    folder, table = part.folder, made_up.jokes(rows)[["id", "text", "is_humor"]]
    table[rows // 8 :].to_csv(folder / "train.csv", index=False)
    table[: rows // 8][["id", "text"]].to_csv(folder / "test.csv", index=False)
    files, toml = (folder / "train.csv", folder / "test.csv"), folder / "competition.toml"
    part.python("-m", "outfold", "init", *files, "--metric", "auc", "--budget", limit)
    members = tomllib.loads(toml.read_text())["members"]
    # A folder of the backbone's name beside the TOML file stands in for the hub's. A decoder has its own part.
    members = {name: keys for name, keys in members.items() if keys["model"] != "decoder"}
    for backbone in {keys.get("backbone") for keys in members.values()} & SHAPES.keys():
        made_up.checkpoint(backbone, table["text"], folder / backbone)
    seconds = part.python("-m", "outfold", "run", toml, "--workdir", folder, "--members", ",".join(members))
    records = {name: json.loads(next(folder.glob(f"oof/*/{name}.json")).read_text()) for name in members}
    return {
        "ok": seconds <= 1.1 * parse_budget(limit),
        "budget": limit,
        "run's seconds": round(seconds, 1),
        "members": {name: keys | {"seconds": records[name]["seconds"]} for name, keys in members.items()},
    }


def outcome(work, is_small):
    with tempfile.TemporaryDirectory() as folder:
        part = Part(Path(folder), is_small)
        try:
            found = {"ok": True} | work(part)
        except (subprocess.SubprocessError, FileNotFoundError) as error:
            output = (part.folder / "output").read_text().splitlines()[-LAST_LINES:]
            found = {"ok": False, "error": str(error), "output": output}
        return found | {"small": is_small, "seconds": round(time.monotonic() - part.started)}


def machine():
    import torch
    import transformers

    from outfold.training.device import hardware

    versions = {"python": sys.version.split()[0], "torch": torch.__version__, "transformers": transformers.__version__}
    return hardware().describe() | versions


def main():
    parts = {work.__name__: work for work in (tests, encoder, decoder, budget)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--output", type=Path, default=Path("gpu.json"))
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    results = json.loads(options.output.read_text()) if options.output.exists() else {}
    for name in options.only:
        results[name] = outcome(parts[name], options.small) | {"machine": machine()}
        options.output.write_text(json.dumps(results, indent=1))
        print(f"{name}: {'done' if results[name]['ok'] else 'FAILED'} after {results[name]['seconds']} s", flush=True)
    sys.exit(not all(results[name]["ok"] for name in options.only))


if __name__ == "__main__":
    main()
