"""A job's hash leaves out its member's name, so a job that was trained under one name serves any other."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from outfold.files import atomic
from outfold.runs.job import Job, is_fitted


def adopt(jobs: Iterable[Job], root: Path) -> None:
    """Give each job that has no folder a copy of the same job of another member, if there is one."""
    for folder in (root / job.folder for job in jobs):
        twins = () if folder.exists() else sorted(root.glob(f"*/{folder.name}"))
        if twin := next(filter(is_fitted, twins), None):
            with atomic(folder) as scratch:
                shutil.copytree(twin, scratch)
            folder.touch()  # `clean --stale` goes by this time.
