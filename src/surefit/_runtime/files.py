"""Writing a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from stat import S_IMODE


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that takes the place of `path` if the block succeeds."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        yield path  # a pipe or a device must be written to, not replaced
        return
    target = path.resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        try:
            scratch.touch(S_IMODE(target.stat().st_mode) if target.is_file() else 0o666)
            yield scratch
            if target.is_file():
                scratch.chmod(S_IMODE(target.stat().st_mode))  # the umask applied to it so far
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
