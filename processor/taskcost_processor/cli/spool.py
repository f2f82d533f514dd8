"""Looks for records that the SDK on this machine has not delivered. The layout is the SDK's, and is only read."""

import contextlib
import os
import time
from pathlib import Path
from typing import Any

# A running application sends a sealed file within about this long.
_SENDING_SECONDS = 2


def undelivered() -> list[dict[str, Any]]:
    """The finding, if there is one."""
    from taskcost_processor.analyse.doctor import finding

    state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    root = Path(os.environ.get("TASKCOST_SPOOL") or Path(state, "taskcost", "spool")).expanduser()
    waiting = [*root.glob("*/*.ready"), *filter(_lost_its_owner, root.glob("*/*.open"))]
    if any(time.time() - status.st_mtime < _SENDING_SECONDS for status in _statuses(waiting).values()):
        time.sleep(_SENDING_SECONDS)
    folders: dict[Path, list[os.stat_result]] = {}
    for path, status in _statuses(waiting).items():
        folders.setdefault(path.parent, []).append(status)
    examples = [
        {
            "folder": str(folder),
            "files": len(files),
            "bytes": sum(status.st_size for status in files),
            "oldest_seconds": round(time.time() - min(status.st_mtime for status in files)),
        }
        for folder, files in sorted(folders.items())
    ]
    problem = "Files of records on this machine have not reached their processor, so calls or verdicts are missing."
    remedy = (
        "Check that the processor is up at the application's TASKCOST_ENDPOINT, with its TASKCOST_TOKEN. Then, with "
        "those settings, run: python -c 'import taskcost; taskcost.instrument(); print(taskcost.flush())'"
    )
    return [finding("spool", sum(map(len, folders.values())), problem, remedy, examples)] if folders else []


def _statuses(paths: list[Path]) -> dict[Path, os.stat_result]:
    found = {}
    for path in paths:
        with contextlib.suppress(OSError):
            found[path] = path.stat()
    return found


def _lost_its_owner(path: Path) -> bool:
    """A process keeps the file that it writes locked."""
    try:
        import fcntl

        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError, ImportError:
        return False
    return True
