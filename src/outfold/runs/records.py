"""The JSON files that say how a member's predictions or a submission were made."""

import json
from pathlib import Path
from typing import Any

from outfold.errors import InputError

FORMAT = 1


def read_record(path: Path) -> dict[str, Any]:
    """Empty if the file is missing, damaged or not outfold's."""
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, IsADirectoryError, ValueError):
        return {}
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        return {}
    if record["format"] > FORMAT:
        raise InputError(f"{path} has format {record['format']}, from a later outfold. Upgrade outfold.")
    of_member, of_submission = {"hash", "data", "protocol", "settings", "jobs"}, {"competition", "members"}
    return record if of_member <= record.keys() or of_submission <= record.keys() else {}
