"""One endpoint's spool files, which all of a user's processes share.

A process appends to one `.open` file and keeps it locked. Sealing renames it to `.ready`, and any process may then
send it. An `.open` file that can be locked has lost its owner, and is sent too.
"""

import contextlib
import errno
import os
import stat
import sys
import time
from pathlib import Path
from typing import NamedTuple

from taskcost import faults
from taskcost.delivery import format

if sys.platform != "win32":
    import fcntl

OPEN, READY = ".open", ".ready"
_ORPHANED = ".orphaned" + READY
_REFUSAL_MARK = "refused"
_SECOND_NS = 10**9
_UNLOCKED_AT_BIRTH_NS = 60 * _SECOND_NS


class File(NamedTuple):
    """A spool file that this process has locked."""

    name: str
    descriptor: int


class Folder:
    def __init__(self, path: Path, most_bytes: int) -> None:
        self.path, self._most_bytes = path, most_bytes
        self._locked: set[File] = set()
        self._passed_over: set[str] = set()

    def create(self) -> tuple[File, int]:
        """A new `.open` file, and how many bytes the spool has room for. Raises OSError."""
        if sys.platform == "win32":
            raise OSError(errno.ENOSYS, "it needs POSIX file locks")
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.path.mkdir(0o700, exist_ok=True)
        if not self._is_private():
            raise OSError(errno.EACCES, "the folder is a link, or another user's")
        room = self._most_bytes
        for name in self.waiting():
            with contextlib.suppress(FileNotFoundError):
                room -= os.stat(self.path / name).st_size
        name = f"{time.time_ns()}-{os.urandom(4).hex()}{OPEN}"
        file = File(name, os.open(self.path / name, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600))
        self._locked.add(file)
        try:
            fcntl.flock(file.descriptor, fcntl.LOCK_EX)
        except OSError:
            self.remove(file)
            raise
        return file, room

    def seal(self, file: File) -> str:
        """Returns its new name. Raises OSError, and then the file is still locked."""
        name = file.name.removesuffix(OPEN) + READY
        os.rename(self.path / file.name, self.path / name)
        self.release(file)
        return name

    def waiting(self) -> list[str]:
        """Oldest first."""
        try:
            found = os.listdir(self.path) if sys.platform != "win32" and self._is_private() else []
        except OSError:
            return []
        return sorted(name for name in found if name.endswith((OPEN, READY)) and name not in self._passed_over)

    def still_ready(self, names: list[str]) -> set[str]:
        """Those of these files that wait to be sent, or are being sent, under the names that they have now."""
        stems = {name.partition(".")[0] for name in names}
        now = self.waiting() if stems else []
        return {name for name in now if name.endswith(READY) and name.partition(".")[0] in stems}

    def claim(self, name: str) -> tuple[File, format.Contents] | None:
        """None where the file is gone or cannot be read, or another process is writing or sending it."""
        file = None
        try:
            file = File(name, os.open(self.path / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK))
            self._locked.add(file)
            fcntl.flock(file.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            status = os.stat(self.path / name)  # by name, as it may have been sealed or sent since it was opened
            if status.st_size or time.time_ns() - status.st_mtime_ns > _UNLOCKED_AT_BIRTH_NS or name.endswith(READY):
                if not format.is_newer(os.pread(file.descriptor, 64, 0)):
                    contents = self.read(file, status.st_mtime_ns if name.endswith((OPEN, _ORPHANED)) else None)
                    return self._adopt(file) if name.endswith(OPEN) else file, contents
                self._pass_over(name, "is in a newer format: it is left for a newer taskcost to send")
        except FileNotFoundError, BlockingIOError:
            pass
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                self._pass_over(name, f"cannot be read ({error.strerror}): it is left as it is")
        if file:
            self.release(file)
        return None

    def read(self, file: File, died_ns: int | None) -> format.Contents:
        return format.parse(os.pread(file.descriptor, os.fstat(file.descriptor).st_size, 0), died_ns)

    def remove(self, file: File) -> None:
        try:
            (self.path / file.name).unlink(missing_ok=True)
        except OSError as error:
            self._pass_over(file.name, f"cannot be deleted ({error.strerror}): sent again, it still counts once")
        self.release(file)

    def release(self, file: File) -> None:
        if file in self._locked:
            self._locked.discard(file)
            with contextlib.suppress(OSError):
                fcntl.flock(file.descriptor, fcntl.LOCK_UN)  # closing is not enough while a child has a copy
            with contextlib.suppress(OSError):
                os.close(file.descriptor)

    def mark_refusal(self) -> None:
        """The file that held the refused records may be another process's, which would take its absence as success."""
        with contextlib.suppress(OSError):
            (self.path / _REFUSAL_MARK).touch(0o600)

    def has_refusal_since(self, time_ns: int) -> bool:
        try:
            return (self.path / _REFUSAL_MARK).stat().st_mtime_ns > time_ns - _SECOND_NS
        except OSError:
            return False

    def disown(self) -> None:
        """In a forked child: the locks are the parent's, and must end when the parent does."""
        while self._locked:
            with contextlib.suppress(OSError):
                os.close(self._locked.pop().descriptor)

    def _adopt(self, file: File) -> File:
        """Renamed, a dead owner's file can be told from a living one's while it is locked, so that a flush waits."""
        adopted = File(file.name.removesuffix(OPEN) + _ORPHANED, file.descriptor)
        try:
            os.rename(self.path / file.name, self.path / adopted.name)
        except OSError:
            return file
        self._locked.add(adopted)
        self._locked.discard(file)
        return adopted

    def _is_private(self) -> bool:
        status = self.path.lstat()
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
            return False
        if status.st_mode & 0o077:
            with contextlib.suppress(OSError):  # some mounts have fixed modes; the files' own still hold
                self.path.chmod(0o700)
        return True

    def _pass_over(self, name: str, why: str) -> None:
        self._passed_over.add(name)
        faults.warn_once(f"spool file {why}", f"{self.path / name} {why}.")
