"""Making a file or folder appear under its name complete and durable, or not at all."""

import ctypes
import errno
import glob
import hashlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from tilestream.consumers.writers.ownership import EARLIER, own, remove_if_abandoned
from tilestream.core.errors import JobError

PathLike: TypeAlias = str | os.PathLike[str]

_MARK = "user.tilestream.job"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Output:
    """A checked place for one output, which is built in a hidden folder beside it.

    Creating one touches nothing, and raises `JobError` if the output could not be published or
    would harm one of `inputs`. It pickles, and any copy can `discard` what another has begun.
    Give `is_earlier` for a folder: only one that it accepts, or an empty one, is ever replaced.
    With `Meta.checkpoint`, it is the same place for each run of the job.
    """

    _owner: BinaryIO | None = None

    def __init__(
        self,
        path: PathLike,
        *,
        overwrite: bool = False,
        inputs: Iterable[str] = (),
        is_earlier: Callable[[Path], bool] | None = None,
        checkpoint: str | None = None,
    ) -> None:
        self.path = Path(path).expanduser().absolute()
        self._target = Path(os.path.realpath(self.path))
        self._overwrite, self._is_earlier = overwrite, is_earlier
        self._checkpoint, self._prefix = checkpoint, f".{self._target.name[:40]}."
        job = os.path.basename(checkpoint) if checkpoint else secrets.token_hex(8)
        self._job = hashlib.sha256(os.fsencode(job + self._target.name)).hexdigest()[:16]
        self._staging = self._target.parent / f"{self._prefix}{self._job}.partial"
        self._earlier = self._staging / EARLIER
        with self.reporting():
            self._check_folder()
            self._check_inputs(inputs)
            self._check_existing()

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Give the path to write to, and publish it if the block succeeds."""
        try:
            with self.reporting():
                draft = self.begin()
                yield draft
                self.publish(draft)
        finally:
            self.discard()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turn an `OSError` into a `JobError` that names the output."""
        try:
            yield
        except OSError as error:
            if error.errno in _NO_ROOM:
                problem = "the disk is full, or a quota or size limit is reached"
                remedy = "Free some space, or write elsewhere"
            else:
                problem = "the file system refused"
                remedy = "Check that its folder exists and is writable"
            raise JobError(f"Cannot write {self.path}: {problem} ({error}). {remedy}.") from error

    def begin(self) -> Path:
        """Drop any earlier attempt, and give a path to write to: for a folder, an empty one."""
        self.discard()
        for other in self._target.parent.glob(f"{glob.escape(self._prefix)}{'?' * 16}.partial"):
            remove_if_abandoned(other)
        self._staging.mkdir(mode=0o700, exist_ok=True)
        self._owner = own(self._staging, self._checkpoint)
        # Each attempt has its own name, in case one that was given up for dead is still writing.
        draft = self._staging / f"{secrets.token_hex(4)}{self._target.suffix[:20]}"
        if self._is_earlier:
            draft.mkdir()
        return draft

    def sync_draft_names(self) -> None:
        _sync(self._staging)
        _sync(self._target.parent)

    def take_up(self, name: str) -> Path | None:
        """The draft of that name, as an earlier run left it. None if that run published it."""
        draft = self._staging / name
        if self._already_published() or (_identity(draft) or ()) == _identity(self._target):
            self.discard()
            return None
        if not draft.exists():
            raise JobError(
                f"Cannot resume {self.path}: its unfinished part, {self._staging}, is gone. "
                "Remove the checkpoint's folder to start the job afresh."
            )
        self._owner = own(self._staging, self._checkpoint)
        return draft

    def let_go(self) -> None:
        """Leave the draft as it is, for another run."""
        if self._owner:
            self._owner.close()
            self._owner = None

    def publish(self, draft: Path) -> None:
        """Sync a closed draft to disk, and move it under the output's name."""
        if hasattr(os, "setxattr"):
            with suppress(OSError):
                os.setxattr(draft, _MARK, self._job.encode())
        if self._is_earlier:
            with os.scandir(draft) as entries:
                for entry in entries:
                    _sync(entry.path)
        _sync(draft)
        if self._check_existing():
            shutil.copymode(self._target, draft)  # a private output stays private
            self._replace(draft)
        else:
            self._create(draft)
        _sync(self._target.parent)
        self.discard()

    def discard(self) -> None:
        """Remove all that is not published. It is safe to repeat, and to call at any point."""
        self.let_go()
        if self._earlier.exists() and not self._target.exists():
            self._earlier.rename(self._target)
        # Renamed first, so that a writer that is still running cannot add files behind us.
        doomed = self._staging.with_suffix(".discarded")
        with suppress(OSError):
            self._staging.rename(doomed)
        for folder in (doomed, self._staging):
            shutil.rmtree(folder, ignore_errors=True)

    def _check_folder(self) -> None:
        folder = self._target.parent
        if not folder.is_dir():
            raise JobError(f"Cannot write {self.path}: there is no folder {folder}. Create it.")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise JobError(f"Cannot write {self.path}: {folder} is read-only. Write elsewhere.")

    def _check_inputs(self, inputs: Iterable[str]) -> None:
        own = _identity(self._target)
        around = {_identity(folder) for folder in self._target.parents}
        is_folder = self._target.is_dir()
        for name in inputs:
            if (identity := _identity(name)) is None:
                continue
            if identity == own:
                relation = "is"
            elif identity in around:
                relation = "lies in"
            elif is_folder and own in map(_identity, _folders_above(name)):
                relation = "contains"
            else:
                continue
            raise JobError(
                f"Cannot write {self.path}: it {relation} the input {name}. Choose another path."
            )

    def _check_existing(self) -> bool:
        """Whether there is something to replace. Raises if that is not allowed."""
        target = self._target
        if not os.path.lexists(target):
            return False
        if not self._is_earlier:
            if not target.is_file():
                raise JobError(
                    f"Cannot write {self.path}: it exists and is not a regular file, so it is "
                    "never replaced. Choose another path."
                )
        elif not target.is_dir() or (any(target.iterdir()) and not self._is_earlier(target)):
            raise JobError(
                f"Cannot write {self.path}: it exists and is not just an earlier output of this "
                "kind, so it is never replaced. Remove it yourself, or choose another path."
            )
        if not self._overwrite and not self._already_published():
            raise JobError(
                f"Cannot write {self.path}: it already exists. Choose another path, or replace "
                "it with overwrite=True (--overwrite on the command line)."
            )
        return True

    def _already_published(self) -> bool:
        """Whether the target is from an attempt of this job that died just after publishing."""
        with suppress(OSError):
            return (
                hasattr(os, "getxattr") and os.getxattr(self._target, _MARK) == self._job.encode()
            )
        return False

    def _create(self, draft: Path) -> None:
        try:
            os.link(draft, self._target)  # unlike a rename, it fails if the name has been taken
        except OSError:
            # A folder, whose rename replaces nothing but an empty one, or a disk without links.
            self._check_existing()
            draft.rename(self._target)

    def _replace(self, draft: Path) -> None:
        if self._is_earlier:
            if _exchange(draft, self._target):
                return
            self._target.rename(self._earlier)  # `discard` puts it back if we get no further
        draft.rename(self._target)


def _identity(path: PathLike) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def _folders_above(name: str) -> list[Path]:
    return [*Path(name).parents, *Path(name).resolve().parents]


def _sync(path: PathLike) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def _exchange(a: Path, b: Path) -> bool:
    """Swap two names in one step, if the system and the file system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(rename and rename(_AT_FDCWD, bytes(a), _AT_FDCWD, bytes(b), _RENAME_EXCHANGE) == 0)
