import ast
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import Project

import outfold
from outfold.tasks import KINDS

RELEASED = sorted(Path(__file__).parent.glob("stored/*.*/*/toy.toml"))  # By store_release.py.
LAYERS = (
    "__version__ errors console files validation own_code tables tasks config data training backbones members "
    "ensemble runs papers delivery analysis init workflows cli api __init__ __main__"
)


def test_imports_point_one_way():
    root = Path(outfold.__file__).parent
    level = {name: place for place, name in enumerate(LAYERS.split())}
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("outfold"):
                for other in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert other == own or level[other] < level[own], f"{path} imports {other}"


def test_only_the_tasks_ask_for_a_kind_of_target_by_name():
    """`init` is the exception: it writes the kinds, as a user would."""
    root, asking = Path(outfold.__file__).parent, re.compile(rf"""kind.{{0,30}}["']({"|".join(KINDS)})["']""")
    files = [path for path in root.rglob("*.py") if path.relative_to(root).parts[0] not in ("tasks", "papers", "init")]
    assert [path.name for path in files if asking.search(path.read_text())] == []


def test_what_format_1_stored_still_opens(project):
    shutil.copytree(Path(__file__).parent / "stored/format1", project.root, dirs_exist_ok=True)
    stored, jobs = project.table("submissions/toy-quick.csv"), project.jobs()
    project.run("predict", project.root / "test.csv", "--output", project.root / "again.csv")
    pd.testing.assert_frame_equal(project.table("again.csv")[["id", "stars"]], stored[["id", "stars"]], atol=0.05)
    project.run()
    assert project.jobs() == jobs
    assert not (project.root / "folds/history").exists()
    assert outfold.load(project.toml, workdir=project.root).members == ["net", "tfidf"]


@pytest.mark.parametrize("toml", RELEASED, ids=lambda path: "/".join(path.parts[-3:-1]))
def test_what_a_later_release_stored_still_opens(toml, tmp_path, capfd):
    release = shutil.copytree(toml.parents[1], tmp_path / "release")
    project = Project(release / toml.parent.name, capfd)
    shutil.copytree(toml.parent, project.root, dirs_exist_ok=True)  # Over the files that a new project starts with.
    stored, jobs = project.table("submissions/toy-quick.csv"), project.jobs()
    project.run("predict", project.root / "test.csv", "--output", project.root / "again.csv")
    pd.testing.assert_frame_equal(project.table("again.csv").set_index("id"), stored.set_index("id"), check_like=True)
    project.run("train")
    assert project.jobs() == jobs
    run = outfold.load(project.toml, workdir=project.root)
    assert set(run.members) == {path.parent.name for path in jobs}
