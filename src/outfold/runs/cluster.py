"""The same jobs on Ray. Files travel through its object store, so workers need no shared disk and no hub."""

import logging
import os
import sys
import tempfile
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from outfold.console import note
from outfold.data.dataset import Rows
from outfold.errors import InputError, OutfoldError, TrainingError
from outfold.files import atomic, locked, remove, write
from outfold.runs.features import Features
from outfold.runs.job import Job, execute, is_fitted
from outfold.runs.member_files import carried

_TRIES = 4
_CHUNK_BYTES = 1 << 28
_MOST_CORES = 4  # For one job. Beyond that, more jobs at once use the cores better.
Shipped = tuple[dict[str, list[Any]], str]  # References to each file's chunks, and the path that the member opens.
Packed = dict[str, bytes]  # A job's folder.
_features: dict[Path, Features] = {}  # A worker process keeps its prepared items from one job to the next.


class Cluster:
    def __init__(self, address: str, splits: dict[str, Rows], root: Path, cache: Path) -> None:
        self.address, self.root, self.cache, self._splits = address, root, cache, splits
        self._shipped: dict[str, Shipped] = {}

    def __enter__(self) -> Self:
        local = self.address == "local"
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        if local:  # Read on import: without it Ray listens on every interface.
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        try:
            import ray
        except ImportError:
            raise InputError('--ray needs the ray extra. In the outfold folder, run: pip install ".[ray]"') from None
        self.ray = ray
        options = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if local else {}
        try:
            ray.init(self.address, logging_level=logging.ERROR, **options)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise InputError(f"Ray at '{self.address}' could not be used ({error}). Check the address.") from None
        self._splits_reference = ray.put(self._splits)
        return self

    def __exit__(self, *_: object) -> None:
        self.ray.shutdown()

    def run(self, jobs: Sequence[Job]) -> Iterator[Job]:
        ray, waiting = self.ray, deque(jobs)
        task = ray.remote(max_retries=0, **share(self._nodes(), len(jobs), jobs[0].factory.may_use_gpu))(_work)
        running: dict[Any, Job] = {}
        deaths: Counter[str] = Counter()
        failure: OutfoldError | None = None
        while waiting or running:
            while waiting:
                job = waiting.popleft()
                running[task.remote(job, self._splits_reference, *self._luggage(job))] = job
            (finished,), _ = ray.wait(list(running))
            job = running.pop(finished)
            try:
                result = ray.get(finished)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            except ray.exceptions.RayError as error:
                deaths[job.key] += 1
                result = TrainingError(f"the worker of fold {job.fold} died {_TRIES} times ({type(error).__name__})")
                if deaths[job.key] < _TRIES:
                    note(f"{job.factory.name}: the worker of fold {job.fold} died; trying again.")
                    waiting.append(job)
                    continue
            if isinstance(result, OutfoldError):  # The folds still running are worth keeping.
                failure = failure or result
            else:
                self._receive(job, result)
                yield job
        if failure:
            raise failure

    def _nodes(self) -> list[dict[str, float]]:
        return [node["Resources"] for node in self.ray.nodes() if node["Alive"]]

    def _luggage(self, job: Job) -> tuple[Path | None, dict[str, Shipped], dict[str, Packed]]:
        """What a worker needs: our cache folder if it runs on this machine, or else the member's files; and the fitted
        models, by folder, that the job starts from or has only to predict with.
        """
        folders = [job.folder, *job.starts_from.values()]
        fitted = {folder: _pack(self.root / folder) for folder in folders if is_fitted(self.root / folder)}
        if self.address == "local":
            return self.cache, {}, fitted
        for setting, path in job.factory.files.items():
            if (key := job.factory.digests[setting]) not in self._shipped:
                files, entry = carried(setting, path)
                self._shipped[key] = (
                    {name: list(map(self.ray.put, _chunks(file))) for name, file in files.items()},
                    entry,
                )
        return None, {setting: self._shipped[key] for setting, key in job.factory.digests.items()}, fitted

    def _receive(self, job: Job, files: dict[str, bytes]) -> None:
        folder = self.root / job.folder
        if is_fitted(folder):
            for name in job.outputs:
                write(path := job.output(self.root, name), files[path.name])
            return
        remove(folder)
        _unpack(files, folder)


def share(nodes: list[dict[str, float]], jobs: int, may_use_gpu: bool) -> dict[str, int]:
    """What each job reserves: one GPU if it can use one, or else an equal share of the cores.

    Ray gives each GPU task a new process. It must, since a process keeps the first GPU that it was shown.
    """
    if may_use_gpu and (gpus := [node for node in nodes if node.get("GPU")]):
        cores = min(int(node.get("CPU", 0) // node["GPU"]) for node in gpus)
        return {"num_gpus": 1, "num_cpus": min(cores, _MOST_CORES)}
    counts = [int(node["CPU"]) for node in nodes if node.get("CPU")] or [1]
    return {"num_cpus": max(1, min(*counts, sum(counts) // jobs, _MOST_CORES))}


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")


def _pack(folder: Path) -> dict[str, bytes]:
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def _unpack(files: dict[str, bytes], folder: Path) -> None:
    with atomic(folder) as scratch:
        for name, content in files.items():
            write(scratch / name, content)


def _work(
    job: Job, splits: dict[str, Rows], cache: Path | None, shipped: dict[str, Shipped], fitted: dict[str, Packed]
) -> dict[str, bytes] | OutfoldError:
    """Runs on a worker, and returns the job's folder."""
    import ray
    from threadpoolctl import threadpool_limits

    context = ray.get_runtime_context()
    if cache is None:
        home = Path(os.environ.get("OUTFOLD_NODE_DIR") or Path(tempfile.gettempdir(), f"outfold-{os.getuid()}"))
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if home.stat().st_uid != os.getuid():
            return InputError(f"{home} on a worker belongs to another user. Set OUTFOLD_NODE_DIR there.")
        cache = home / context.get_node_id()[:12]
        files = {
            setting: _fetch(own, cache / "files" / job.factory.digests[setting]) for setting, own in shipped.items()
        }
        job = replace(job, factory=replace(job.factory, files=files))
    cores = max(1, int(context.get_assigned_resources().get("CPU", 1)))
    if "torch" in sys.modules:  # Ray sets a process's threads only for its first task.
        sys.modules["torch"].set_num_threads(cores)
    root = cache / "jobs" / job.key
    with locked(root.with_suffix(".lock")), threadpool_limits(cores):
        for folder, packed in fitted.items():
            remove(root / folder)
            _unpack(packed, root / folder)
        try:
            execute(job, splits, root, _features.setdefault(cache, Features(cache)))
        except OutfoldError as error:
            return type(error)(str(error))
        result = _pack(root / job.folder)
        remove(root)
        return result


def _fetch(shipped: Shipped, folder: Path) -> Path:
    """A member's file or checkpoint, copied to this node once."""
    import ray

    files, entry = shipped
    with locked(folder.with_suffix(".lock")):
        if not folder.exists():
            with atomic(folder) as scratch:
                for name, chunks in files.items():
                    (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                    with (scratch / name).open("wb") as file:
                        file.writelines(map(ray.get, chunks))
    return folder / entry
