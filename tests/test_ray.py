import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import LINEAR, member, predictions, reviews
from test_more_data import net, with_head

pytest.importorskip("ray")

TWO_NODES = """
import sys
from ray.cluster_utils import Cluster
node = {"num_cpus": 1, "object_store_memory": 10**8}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
cluster.add_node(**node)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two real nodes on loopback, each with a folder of its own."""
    nodes = tmp_path_factory.mktemp("nodes")
    environment = os.environ | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "OUTFOLD_NODE_DIR": str(nodes),
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", TWO_NODES], env=environment, **pipes) as process:
        address = process.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address, nodes, environment


def test_two_nodes_survive_a_killed_worker_and_equal_a_local_run(project, cluster):
    address, _, environment = cluster
    shutil.copy(Path(__file__).with_name("custom_models.py"), project.root)
    project.configure(member("mine", model="custom_models:Neighbours", fault="death", notes=project.root))
    remote = project.start("train", "--ray", address, env=environment)
    log = remote.communicate()[1]
    assert remote.returncode == 0, log
    assert "died; trying again" in log
    assert "leaked" not in log
    on_ray = predictions(project.oof("mine"))
    for path in (project.root / "oof", *project.root.glob("models/toy/*/fold[01]*")):
        shutil.rmtree(path)
    assert "2 of 3" in project.run("train").out
    np.testing.assert_allclose(predictions(project.oof("mine")), on_ray, atol=1e-5)


def test_members_that_build_on_others_equal_a_local_run(project, checkpoint, cluster):
    address, nodes, environment = cluster
    project.save("more.csv", reviews(30, 3))
    members = {
        "second": {"like": "first", "start_from": "first", "extra_data": "more.csv"},
        "pupil": {"model": "linear", "char_ngrams": 0, "distil": "second", "unlabelled": "more.csv"},
        "trees": {"model": "lightgbm", "oofs": "pupil", "rounds": 5, "patience": 0, "text_statistics": False},
    }
    first = net(with_head(checkpoint(), project.root / "backbone"), "first", mlm_steps=3)
    project.configure(first + "".join(member(name, **settings) for name, settings in members.items()))
    remote = project.start("train", "--ray", address, env=environment)
    log = remote.communicate()[1]
    assert remote.returncode == 0, log
    assert "leaked" not in log
    assert not (project.root / "models/.cache/states").exists()
    # One node gets the backbone to train further. Each gets the result, and caches train, dev, test and more.csv once.
    assert sorted(len(list(node.glob("files/*/model.safetensors"))) for node in nodes.iterdir()) == [1, 2]
    assert [len(list(node.glob("states/*.npy"))) for node in nodes.iterdir()] == [4, 4]
    on_ray = {name: predictions(project.oof(name)) for name in members}
    for folder in ("oof", "models"):
        shutil.rmtree(project.root / folder)
    project.run("train")
    for name, expected in on_ray.items():
        np.testing.assert_allclose(predictions(project.oof(name)), expected, atol=1e-5 if name == "first" else 1e-4)


def test_a_local_cluster_goes_on_from_a_local_run(project):
    project.configure(LINEAR)
    project.run("train")
    expected = predictions(project.oof("tfidf", "test"))
    for path in (project.root / "oof", *project.root.glob("models/toy/tfidf/fold0*")):
        shutil.rmtree(path)
    next(project.root.glob("models/toy/tfidf/fold1*/test-*")).unlink()
    log = project.start("train", "--ray").communicate()[1]
    assert log.count("finished after") == 2, log
    np.testing.assert_allclose(predictions(project.oof("tfidf", "test")), expected, atol=1e-5)
