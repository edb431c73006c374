"""A run's files, in the forms that the MLflow UI can show."""

import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from models.settings import BLOCK_NORMS
from orchestrator.files import listing
from orchestrator.storage.run_folder import RunFolder
from orchestrator.tracking import flavor
from orchestrator.tracking.store import local_path

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

TABLES = "mlflow.loggedArtifacts"  # the files that the UI shows as tables
MOST_TABLES = 60  # that tag holds 8,000 characters; the others are shown as JSON


class Artifacts:
    def __init__(self, client: "MlflowClient", run: "Run", folder: RunFolder) -> None:
        self.client, self.id, self.folder = client, run.info.run_id, folder
        self._local = local_path(run.info.artifact_uri)
        self._sizes: dict[str, dict[str, int | None]] = {}  # of what MLflow has, by folder and name

    def send_snapshots(self) -> None:
        for step, path in self.folder.snapshots().items():
            if not self._has(path):
                if (norms := self.folder.snapshot_tensor(step, BLOCK_NORMS)) is not None:
                    self._send_picture(f"block-norms-{step:07}", norms, f"Block norms at step {step:,}")
                self._send(path)

    def _has(self, path: Path) -> bool:
        """Within one record these files never change, so the size tells whether one arrived whole."""
        if (folder := path.parent.name) not in self._sizes:
            listed = self.client.list_artifacts(self.id, folder)
            self._sizes[folder] = {Path(file.path).name: file.file_size for file in listed}
        return self._sizes[folder].get(path.name) == path.stat().st_size

    def send_the_rest(self) -> None:
        """Of a finished run."""
        folder, snapshots = self.folder, self.folder.snapshots()
        for name, step in (("start", min(snapshots, default=0)), ("end", max(snapshots, default=0))):
            if (
                matrices := folder.snapshot_tensor(step, "mixing")
            ) is not None:  # as in the layer-mixing paper
                self._send_picture(f"matrices-{name}", matrices, f"Mixing matrices at step {step:,}")
        for path in filter(Path.is_file, (folder.model / name for name in listing(folder.model))):
            if not self._has(path):
                self._send(path)
        texts = {
            path.name: path.read_text(encoding="utf-8") for path in (folder.record_file, folder.results_file)
        }
        texts |= flavor.files(self.id, folder.model.name) if folder.has_model else {}
        texts |= self._translations()
        self._send_bytes({name: text.encode() for name, text in texts.items()})
        tables = [
            {"path": name, "type": "table"}
            for name in texts
            if name.startswith("translations/") and name.endswith(".json")
        ]
        self.client.set_tag(self.id, TABLES, json.dumps(tables[:MOST_TABLES]))

    def _translations(self) -> dict[str, str]:
        """As a table to read, and as plain lines to score elsewhere."""
        texts, results = {}, self.folder.results()
        scored = [(split, name) for split in ("test", "valid") for name in results[split]]
        for split, name in scored:
            if self.folder.translations(split, name).exists():
                record, stem = self.folder.read_translations(split, name), f"translations/{split}.{name}"
                columns = {
                    name: record[f"{name}s"] for name in ("source", "pivot", "translation", "language")
                }
                table = {name: lines for name, lines in columns.items() if lines} | {
                    "reference": record["references"][0]
                }
                rows = list(zip(*table.values(), strict=True))
                texts[f"{stem}.json"] = json.dumps({"columns": list(table), "data": rows}, ensure_ascii=False)
                texts[f"{stem}.txt"] = "".join(f"{line}\n" for line in record["translations"])
        return texts

    def _send(self, path: Path) -> None:
        """On the same disk as a hard link, which takes no space. Our files are replaced, never edited."""
        relative = path.relative_to(self.folder.path)
        self._sizes[path.parent.name][path.name] = path.stat().st_size
        if self._local:
            (target := self._local / relative).parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):
                target.unlink(missing_ok=True)
                os.link(path, target)
                return
        self.client.log_artifact(self.id, str(path), relative.parent.as_posix())

    def _send_picture(self, name: str, values: Any, title: str) -> None:
        from orchestrator import plots

        draw = plots.mixing_matrices if values.ndim == 3 else plots.block_norm_panel
        with plots.drawing():
            picture = plots.png(draw(values, title))
        self._send_bytes({f"mixing/{name}.png": picture})

    def _send_bytes(self, contents: dict[str, bytes]) -> None:
        with tempfile.TemporaryDirectory(prefix="raymt-artifacts-") as scratch:
            for name, content in contents.items():
                Path(scratch, name).parent.mkdir(exist_ok=True)
                Path(scratch, name).write_bytes(content)
            self.client.log_artifacts(self.id, scratch)
