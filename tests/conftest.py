import os

os.environ["HF_HUB_OFFLINE"] = "0" if os.environ.get("OUTFOLD_DATA") else "1"
os.environ["OMP_NUM_THREADS"] = "1"  # The tests run in several processes.

import pytest
from helpers import Project, make_checkpoint
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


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
