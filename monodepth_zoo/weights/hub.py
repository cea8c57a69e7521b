"""The Hugging Face Hub, through huggingface_hub's own cache, token and offline mode."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monodepth_zoo.errors import CheckpointError
from monodepth_zoo.files import sha256
from monodepth_zoo.weights import checkpoint
from monodepth_zoo.weights.checkpoint import CONFIG_FILE, WEIGHTS_FILE


@contextmanager
def _explained(action: str) -> Iterator[None]:
    """The client raises its own errors and those of its transport. Each becomes one line."""
    try:
        yield
    except CheckpointError:
        raise
    except Exception as error:
        raise CheckpointError(f"Cannot {action}: {' '.join(str(error).split())}") from error


def split_name(name: str) -> tuple[str, str | None]:
    """`org/repo[@revision]` as (repo, revision)."""
    repo, _, revision = name.partition("@")
    return repo, revision or None


def download_file(repo: str, file: str, revision: str | None, force: bool = False) -> Path:
    from huggingface_hub import hf_hub_download

    with _explained(f"download {file} from hf-hub:{repo}"):
        return Path(hf_hub_download(repo, file, revision=revision, force_download=force))


def download_model(name: str) -> Path:
    """The cached folder that holds one commit's config and weights."""
    repo, revision = split_name(name)
    folder = download_file(repo, CONFIG_FILE, revision).parent
    download_file(repo, WEIGHTS_FILE, folder.name)
    return folder


def upload_folder(folder: Path, repo: str, *, private: bool, revision: str | None, token: str | None) -> str:
    """Commit a folder's files, creating the repository and the branch if needed. Returns the commit's hash."""
    from huggingface_hub import HfApi

    api = HfApi(token=token)
    with _explained(f"push to {repo}"):
        repo = api.create_repo(repo, private=private, exist_ok=True).repo_id
        if revision:
            api.create_branch(repo, branch=revision, exist_ok=True)
        message = "Upload with monodepth-zoo"
        return api.upload_folder(repo_id=repo, folder_path=folder, revision=revision, commit_message=message).oid
