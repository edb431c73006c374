"""Writing into a folder of the user's, without replacing what raymt did not write there."""

import hashlib
from pathlib import Path

from orchestrator.errors import UserError
from orchestrator.files import file_digest, read_record, write_record, write_text

RECEIPT, FORMAT = ".raymt.json", 1


def write_own_files(folder: Path, contents: dict[str, str]) -> None:
    """All or none. A file that the user has edited since is no longer ours."""
    ours = read_record(folder / RECEIPT, FORMAT)["digests"] if (folder / RECEIPT).exists() else {}
    new = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in contents.items()}
    present = {}
    for name in (name for name in contents if (folder / name).exists() or (folder / name).is_symlink()):
        present[name] = file_digest(folder / name) if (folder / name).is_file() else None
        if present[name] not in (*ours.get(name, ()), new[name]):
            raise UserError(f"{folder / name} is not as raymt wrote it; move it, or choose another folder")
    # With the old digests too, so that a kill in between leaves each file recognisable.
    digests = {name: list(filter(None, [present.get(name), digest])) for name, digest in new.items()}
    write_record(folder / RECEIPT, FORMAT, {"digests": digests})
    for name, text in contents.items():
        write_text(folder / name, text)
