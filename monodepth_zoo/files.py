"""Reading, writing and downloading files safely."""

import hashlib
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from monodepth_zoo.errors import InputError

PathLike = str | os.PathLike[str]
SILENCE_TIMEOUT_S = 30.0
DOWNLOAD_TIMEOUT_S = 600.0


def user_path(path: PathLike) -> Path:
    """A path as a user typed it. `~` is their home, and `~draft.jpg` a file's name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffix; it becomes `path` only if the block succeeds."""
    target = user_path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".partial-{uuid.uuid4().hex}{target.suffix}")
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")


def read_text(path: PathLike) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def content_lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """The numbered lines of a text file, without blank lines and `#` comments."""
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if content := line.partition("#")[0].strip():
            yield number, content


def sha256(path: PathLike) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_folder() -> Path:
    """Where downloads and training labels are kept."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "monodepth_zoo"
    return user_path(os.environ.get("MONODEPTH_ZOO_CACHE") or default)


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def download(url: str, sink: IO[bytes], max_bytes: int) -> None:
    """Stream `url` into `sink`. Raises OSError if it fails, is too large or takes too long."""
    import requests
    import urllib3

    too_large = OSError(f"it is larger than the limit of {max_bytes:,} bytes")
    deadline = time.monotonic() + DOWNLOAD_TIMEOUT_S
    headers = {"User-Agent": "monodepth-zoo"}
    # Otherwise the body of a redirect would be read whole, however long.
    hooks = {"response": lambda response, **_: response.close() if response.is_redirect else None}
    with requests.get(url, stream=True, timeout=SILENCE_TIMEOUT_S, headers=headers, hooks=hooks) as response:
        response.raise_for_status()
        if (response.raw.length_remaining or 0) > max_bytes:
            raise too_large
        received = 0
        try:
            # read1 returns whatever has arrived, so a trickling server cannot outlast the deadline.
            while chunk := response.raw.read1(1 << 20, decode_content=True):
                received += len(chunk)
                if received > max_bytes:
                    raise too_large
                if time.monotonic() > deadline:
                    raise TimeoutError(f"it took longer than the limit of {DOWNLOAD_TIMEOUT_S:g} s")
                sink.write(chunk)
        except urllib3.exceptions.HTTPError as error:
            raise ConnectionError(f"the connection broke off after {received:,} bytes") from error
