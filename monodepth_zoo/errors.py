"""The errors that a user can cause. The command line prints each as one line."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any


def redacted(text: object) -> str:
    """Text without the passwords and queries of its URLs, or its bearer tokens."""
    return re.sub(r"(?<=://)[^/\s]+@|\?[\w%.-]+=[^\s'\"]*[^\s'\":.,)]|(?<=Bearer )[^\s'\"]+", "", str(text))


class ZooError(Exception):
    """Base of every error whose message is meant for the user."""

    def __str__(self) -> str:
        return redacted(super().__str__())


class InputError(ZooError, ValueError):
    """An argument, image or data file that cannot be used."""


class CheckpointError(ZooError, OSError):
    """Weights that are missing, damaged or made for another model."""


class MissingExtraError(ZooError, ImportError):
    """A feature whose optional dependency is not installed."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a mistyped name, with the nearest known ones."""
    names = sorted(known)
    nearest = get_close_matches(name, names, n=3, cutoff=0.5) or [n for n in names if name in n]
    hint = f"Did you mean {' or '.join(nearest)}?" if nearest else f"Choose from: {', '.join(names)}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'This needs {error.name}. In your clone of monodepth-zoo, run: pip install ".[{extra}]"'
        ) from error
