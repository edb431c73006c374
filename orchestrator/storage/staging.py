"""Inputs that never change, copied once to each node's own disk."""

from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from orchestrator.data.cache import FolderCache
from orchestrator.storage.remote import Remote


@dataclass(frozen=True)
class Input:
    """A folder whose name is a fingerprint of its content."""

    path: Path  # on the machine of the command
    origin: Remote | None = None  # where other nodes get it

    def on_this_node(self) -> Path:
        if not self.origin:
            return self.path
        return FolderCache(user_cache_path("raymt") / "staged").entry(self.path.name, self.origin.pull)
