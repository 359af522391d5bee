"""Pushing an exported model to the Hugging Face hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import HfApi

from rlpr_lite.errors import UserError


def reserve(name: str, public: bool) -> str:
    """Make sure of the repository before any work is done. Gives its full name."""
    with _hub_errors(name):
        name = HfApi().create_repo(name, private=not public, exist_ok=True).repo_id
        is_private = HfApi().repo_info(name).private
    if not (is_private or public):  # `private` does nothing to one that exists
        raise UserError(f"{name} exists and is public. Add --public to publish the model there, or give another name.")
    return name


def upload(folder: Path, name: str) -> None:
    with _hub_errors(name, f" The model is in {folder}; `hf upload {name} {folder} .` sends it."):
        HfApi().upload_folder(repo_id=name, folder_path=folder, commit_message="Add the model")


@contextmanager
def _hub_errors(name: str, more: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client passes on those of whichever HTTP library it has
        cause = str(error).strip().partition("\n")[0].rstrip(".")[:200]
        raise UserError(
            f"Cannot push to {name}: {cause}.\nCheck the name and the network, and run `hf auth login`.{more}"
        ) from error
