import gc
import os

os.environ["HF_HUB_OFFLINE"] = "0" if os.environ.get("OUTFOLD_DATA") else "1"
os.environ["OMP_NUM_THREADS"] = "1"  # The tests run in several processes.
os.environ["OUTFOLD_PRECISION"] = "float32"  # The same on every machine. The `precision` fixture forces another.

import pytest
from helpers import Project, make_checkpoint
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Or every garbage collection walks all the objects that the libraries have made.


def pytest_sessionfinish():
    gc.unfreeze()


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A tiny random checkpoint of an architecture, made once."""
    root = tmp_path_factory.mktemp("checkpoints")

    def get(kind="bert"):
        if not (root / kind).exists():
            make_checkpoint(kind, root / kind)
        return root / kind

    return get


@pytest.fixture
def project(tmp_path, capfd):
    return Project(tmp_path, capfd)


@pytest.fixture
def precision(monkeypatch):
    """`precision("bfloat16")` holds for the rest of a test. It is emulated where the hardware lacks it."""
    from outfold.training.device import hardware

    def force(name):
        monkeypatch.setenv("OUTFOLD_PRECISION", name)
        hardware.cache_clear()

    yield force
    hardware.cache_clear()


@pytest.fixture
def untried(monkeypatch):
    """Spares an export its trial, which takes a process of its own."""
    from outfold.delivery import exporting, timing

    monkeypatch.setattr(exporting, "try_out", lambda folder, table: timing.Timing(60, 0.06, "CPU"))


@pytest.fixture(autouse=True)
def undrawn(request, monkeypatch):
    """Drawing the report's figures takes a quarter of a small run, so only tests marked `draws` do it."""
    if not request.node.get_closest_marker("draws"):
        for figure in ("target", "length", "loss", "leaderboard"):
            monkeypatch.setattr(f"outfold.analysis.figures.{figure}_figure", lambda *_: "")
