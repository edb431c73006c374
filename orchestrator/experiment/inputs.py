"""The data and models that runs start from: prepared once, and put where every node can get them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.config.metrics import file_of, is_own
from orchestrator.config.settings import Settings
from orchestrator.data.cache import FolderCache, fingerprint
from orchestrator.data.parallel import Pool, local_pool
from orchestrator.data.preparation import Preparation
from orchestrator.data.prepared import Prepared
from orchestrator.experiment.portable import Member, PortableModel
from orchestrator.storage import own_code, plugins
from orchestrator.storage.remote import Remote
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.storage.staging import Input

if TYPE_CHECKING:
    from orchestrator.storage.stored_model import StoredModel


class Inputs:
    """Remembers what it has done, so that a sweep reads each corpus once."""

    def __init__(self, runs: RunsFolder, on_cluster: bool) -> None:
        self.runs, self.on_cluster, self._cache = runs, on_cluster, FolderCache(runs.prepared)
        self._preparations: dict[tuple[str, str | None], Preparation] = {}
        self._prepared: dict[Preparation, Prepared] = {}
        self._starts: dict[str, tuple[Input, str]] = {}
        self._models: dict[str, StoredModel] = {}
        self._uploaded: set[Path] = set()

    def model(self, reference: str) -> "StoredModel":
        from orchestrator.storage.model_folder import open_model  # and so torch

        if reference not in self._models:
            self._models[reference] = open_model(reference)
        return self._models[reference]

    def preparation(self, settings: Settings) -> Preparation:
        """Locates and identifies the corpora, without encoding them."""
        data = settings.data.model_dump_json(
            exclude={"temperature", "upsample", "subword_sampling", "denoising"}
        )
        if (key := (data, settings.start_from)) not in self._preparations:
            vocabulary = self.model(settings.start_from).vocabulary if settings.start_from else None
            self._preparations[key] = Preparation(settings.data, self.runs.prepared, vocabulary)
        return self._preparations[key]

    def prepared(self, preparation: Preparation, instead: Prepared | None = None) -> Prepared:
        """`instead` are shards of the same corpora. A sweep's new trials thus share those of its old ones."""
        if preparation not in self._prepared:
            with local_pool() as pool:
                self._prepared[preparation] = instead or preparation.run(self._cluster_pool() or pool)
        return self._prepared[preparation]

    def stored(self, name: str) -> Prepared | None:
        """The shards that a run began with, unless they are gone."""
        folder, remote = self.runs.prepared / name, self.runs.remote
        if (
            remote
            and not folder.is_dir()
            and (remote / self.runs.prepared.name / name / "manifest.json").exists()
        ):
            self._cache.entry(name, (remote / self.runs.prepared.name / name).pull)
        return Prepared(folder) if folder.is_dir() else None

    def start(self, reference: str) -> tuple[Input, str]:
        """The model to fine-tune, and the digest of its weights."""
        if reference not in self._starts:
            model = self.model(reference)
            self._starts[reference] = self._files_of(model), model.digest(self._cache.digest)
        return self._starts[reference]

    def portable(self, model: "StoredModel", metrics: Sequence[str] = ()) -> PortableModel:
        """With the code of `metrics` too."""
        metrics = [*metrics, model.decode.mbr_metric]
        families = [each.settings.family for each in model.members]
        members = [
            Member(self._files_of(each), family, self.code(family, metrics))
            for each, family in zip(model.members, families, strict=True)
        ]
        return PortableModel(tuple(members), model.decode, tuple(metrics))

    def _files_of(self, model: "StoredModel") -> Input:
        if not self.on_cluster:
            return Input(model.folder.resolve())
        identity = [model.digest(self._cache.digest), model.vocabulary.digest, model.record()]
        return self.made("model", identity, model.copy_to)

    def code(self, family: str, metrics: list[str]) -> Input | None:
        """The user's own, which is trusted from now on."""
        files = {name: file_of(name) for name in metrics if is_own(name)}
        files |= {family: plugins.FILE} if "@" in family else {}

        def fill(folder: Path) -> None:
            for name, file in files.items():
                own_code.save(name, folder / file)

        for name in files:
            own_code.trust(name)
        return self.made("code", files, fill) if files else None

    def made(self, kind: str, identity: Any, fill: Callable[[Path], None]) -> Input:
        return self.staged(self._cache.entry(f"{kind}-{fingerprint(identity)}", fill))

    def staged(self, folder: Path) -> Input:
        """Makes a folder of `_prepared` available to every node."""
        if not self.on_cluster:
            return Input(folder)
        if not self.runs.remote:
            return Input(folder, Remote.at(folder.as_uri()))
        origin = self.runs.remote / self.runs.prepared.name / folder.name
        if folder not in self._uploaded:
            origin.push(folder)
            self._uploaded.add(folder)
        return Input(folder, origin)

    def _cluster_pool(self) -> Pool | None:
        if not self.on_cluster:
            return None
        from orchestrator.cluster import membership

        return membership.pool()
