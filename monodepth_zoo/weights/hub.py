"""The Hugging Face Hub, through huggingface_hub's own cache, token and offline mode."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from monodepth_zoo.errors import CheckpointError
from monodepth_zoo.weights import checkpoint
from monodepth_zoo.weights.cards import CARD_MARK
from monodepth_zoo.weights.checkpoint import CARD_FILE, CONFIG_FILE, WEIGHTS_FILE

PREFIX = "hf-hub:"


@contextmanager
def _explained(action: str) -> Iterator[None]:
    """The client raises its own errors and those of its transport. Each becomes one line."""
    try:
        yield
    except CheckpointError:
        raise
    except Exception as error:
        raise CheckpointError(f"Cannot {action}: {' '.join(str(error).split())}") from None


def split_name(name: str) -> tuple[str, str | None]:
    """`hf-hub:org/repo[@revision]` as (repo, revision)."""
    repo, _, revision = name.removeprefix(PREFIX).partition("@")
    return repo, revision or None


def _download(
    repo: str, file: str, revision: str | None, max_bytes: int, check: Callable[[Path], object]
) -> Path:
    from huggingface_hub import constants, hf_hub_download

    with _explained(f"download {file} from {PREFIX}{repo}"):
        if not constants.HF_HUB_OFFLINE:
            plan = hf_hub_download(repo, file, revision=revision, dry_run=True)
            if (plan.file_size or 0) > max_bytes:
                raise CheckpointError(
                    f"{file} in {PREFIX}{repo} is larger than the limit of {max_bytes:,} bytes."
                )
        path = Path(hf_hub_download(repo, file, revision=revision))
    try:
        check(path)
    except CheckpointError:
        # The client does not check content, and would serve the bad file from its cache forever.
        path.resolve().unlink(missing_ok=True)
        path.unlink(missing_ok=True)
        raise
    return path


def _check_transfer(config: Path) -> None:
    """Only that it arrived whole: another library's config is not ours to evict from the shared cache."""
    try:
        json.loads(config.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{config} is not valid JSON: {error}") from error


def download_weights(repo: str, file: str, revision: str | None, sha256: str) -> Path:
    """A cached file that has the given hash."""
    check = partial(checkpoint.verify, expected_sha256=sha256)
    return _download(repo, file, revision, checkpoint.MAX_WEIGHTS_BYTES, check)


def download_model(name: str) -> Path:
    """The cached folder that holds one commit's config and weights."""
    repo, revision = split_name(name)
    config = _download(repo, CONFIG_FILE, revision, checkpoint.MAX_CONFIG_BYTES, _check_transfer)
    snapshot = config.parent  # Named after its commit.
    download_weights(repo, WEIGHTS_FILE, snapshot.name, checkpoint.read_config(snapshot).sha256)
    return snapshot


def _has_own_card(api: Any, repo: str, revision: str | None) -> bool:
    if not api.file_exists(repo, CARD_FILE, revision=revision):
        return False
    return (
        CARD_MARK.encode() not in Path(api.hf_hub_download(repo, CARD_FILE, revision=revision)).read_bytes()
    )


def upload_folder(folder: Path, repo: str, *, private: bool, revision: str | None, token: str | None) -> str:
    """Commit a folder's files, creating the repository and branch if needed. Returns its `hf-hub:` name."""
    from huggingface_hub import CommitOperationAdd, HfApi

    api = HfApi(token=token and token.strip())
    with _explained(f"push to {repo}"):
        repo = api.create_repo(repo.removeprefix(PREFIX), private=private, exist_ok=True).repo_id
        if revision:
            api.create_branch(repo, branch=revision, exist_ok=True)
        kept = {CARD_FILE} if _has_own_card(api, repo, revision) else set()
        files = [CommitOperationAdd(f.name, f) for f in sorted(folder.iterdir()) if f.name not in kept]
        commit = api.create_commit(repo, files, commit_message="Upload with monodepth-zoo", revision=revision)
    return f"{PREFIX}{repo}@{commit.oid}"
