"""Fetching files into RAYMT_DATA, checked against their published hashes."""

import os
import re
from pathlib import Path

import platformdirs

from orchestrator.errors import UserError
from orchestrator.files import atomically, file_digest, glob_expression, read_record, write_record

LISTING, LISTING_FORMAT = ".listing.json", 1


def data_folder() -> Path:
    return Path(os.environ.get("RAYMT_DATA") or platformdirs.user_cache_dir("raymt")).expanduser().absolute()


def download(url: str, known_hash: str, path: Path) -> Path:
    if not path.is_file():
        import pooch

        pooch.get_logger().setLevel("WARNING")
        try:
            with atomically(path) as scratch:
                pooch.retrieve(url, known_hash, scratch.name, scratch.parent)
        except (OSError, ValueError) as error:
            cause = (
                type(error).__name__ if isinstance(error, OSError) else "its hash is not the published one"
            )
            raise UserError(f"cannot download {url} ({cause}); put it at {path}, or set RAYMT_DATA") from None
    return path


def set_up_hub_client() -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants

    # A longer wait overflows the HTTP client's selector, whenever a connection is not made at once.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 2**31 // 1000)


def check_hub_access(repository: str, error: Exception) -> None:
    """Raises a `UserError` if the hub client's `error` says that `repository` is gated."""
    from huggingface_hub.errors import GatedRepoError

    if isinstance(error, GatedRepoError):
        raise UserError(
            f"{repository} is gated; accept its terms on its page on the Hugging Face hub, "
            "then log in with `hf auth login` or set HF_TOKEN"
        ) from None


def hub_files(repository: str, pattern: str) -> list[Path]:
    """All matching files of a data set on the Hugging Face hub, kept under `RAYMT_DATA/hub`."""
    folder, matches = data_folder() / "hub" / repository, re.compile(glob_expression(pattern)).fullmatch
    listed = list(filter(matches, _listed_before(folder)))
    if not listed or not all((folder / name).is_file() for name in listed):
        listed = _download_from_hub(repository, pattern, folder)
    if not listed:
        raise UserError(f"{repository} on the hub has no file like {pattern}")
    return sorted(folder / name for name in listed)


def _listed_before(folder: Path) -> set[str]:
    """The data set's files, as the hub last gave them. Files that the user put there speak for themselves."""
    if (folder / LISTING).exists():
        return set(read_record(folder / LISTING, LISTING_FORMAT)["files"])
    if (folder / ".cache").exists():  # the hub's client has been here, and may have fetched only some
        return set()
    names = {path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file()}
    numbered = filter(None, (re.fullmatch(r"(.*-)(\d+)(-of-(\d+)\.\w+)", name) for name in names))
    series = {(match[1], len(match[2]), match[3], int(match[4])) for match in numbered}
    return names | {
        f"{head}{n:0{digits}}{tail}" for head, digits, tail, count in series for n in range(count)
    }


def _download_from_hub(repository: str, pattern: str, folder: Path) -> list[str]:
    set_up_hub_client()
    from huggingface_hub import HfApi

    try:
        hub = HfApi()
        tree = hub.list_repo_tree(repository, recursive=True, repo_type="dataset")
        listing = {file.path: file.lfs for file in tree if hasattr(file, "lfs")}
        write_record(folder / LISTING, LISTING_FORMAT, {"files": list(listing)})
        names = list(filter(re.compile(glob_expression(pattern)).fullmatch, listing))
        for name in (name for name in names if not (folder / name).is_file()):
            # It takes its place only once it is checked.
            path = Path(
                hub.hf_hub_download(repository, name, repo_type="dataset", local_dir=folder / ".cache")
            )
            if (published := listing[name]) and file_digest(path) != published.sha256:
                path.unlink()
                raise UserError(f"{name} from {repository} does not have its published hash; try again")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.replace(folder / name)
    except UserError:
        raise
    except Exception as error:  # the hub's client raises many kinds
        check_hub_access(repository, error)
        raise UserError(
            f"cannot download all of {pattern} from {repository} on the hub ({type(error).__name__}); "
            f"put the files at {folder / pattern}, or set RAYMT_DATA"
        ) from None
    return names
