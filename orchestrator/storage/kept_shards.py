"""The finished shards of a long translation, kept until the whole is written."""

import shutil
from typing import Any

from orchestrator.files import read_record
from orchestrator.storage.folder import Folder

FORMAT = 1


class KeptShards(Folder):
    def get(self, key: str) -> dict[str, Any] | None:
        return read_record(file, FORMAT) if (file := self.path / f"{key}.json").exists() else None

    def put(self, key: str, shard: dict[str, Any]) -> None:
        self._write(self.path / f"{key}.json", FORMAT, shard)

    def clear(self) -> None:
        if self.remote:
            self.remote.clear()
        shutil.rmtree(self.path, ignore_errors=True)
