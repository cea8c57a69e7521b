"""Machine code on disk, in the user's cache folder, so that the package itself may be read-only."""

import contextlib
import hashlib
import os
import uuid
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size


def _folder() -> Path:
    if named := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(named) / "monodepth_zoo"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "monodepth_zoo" / "kernels"


def read(name: str) -> bytes | None:
    """The code stored under `name`, or None where it is absent or damaged."""
    try:
        stored = (_folder() / name).read_bytes()
    except (OSError, RuntimeError):  # RuntimeError: this user has no home folder.
        return None
    digest, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return code if hashlib.sha256(code).digest() == digest else None


def write(name: str, code: bytes) -> bool:
    """Store `code` atomically, and return whether that was possible."""
    with contextlib.suppress(OSError, RuntimeError):
        folder = _folder()
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / f"{name}.{uuid.uuid4().hex}.partial"
        try:
            partial.write_bytes(hashlib.sha256(code).digest() + code)
            partial.replace(folder / name)
        finally:
            partial.unlink(missing_ok=True)
        return True
    return False
