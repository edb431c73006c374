"""What decides a step's product, with files known by their content and other steps by their fingerprints."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.config.data import CORPUS_KEYS, Corpus, DataSettings
from orchestrator.config.settings import Settings, dotted
from orchestrator.config.values import is_hub_model, is_storage_uri, sides
from orchestrator.data.cache import FolderCache
from orchestrator.data.formats.lines import ending
from orchestrator.data.patterns import expand
from orchestrator.errors import UserError
from orchestrator.files import file_digest
from orchestrator.storage.runs_folder import RunsFolder, locate

if TYPE_CHECKING:
    from orchestrator.storage.stored_model import StoredModel


class Identities:
    def __init__(self, folder: Path, runs: str, offline: bool) -> None:
        """`folder` is the runs folder on this machine, and `runs` as it was given."""
        self.runs, self.offline, self._cache = runs, offline, FolderCache(RunsFolder(folder).prepared)
        self.products: dict[str, str] = {}  # each step's fingerprint, by the names and paths of its product
        self._digests: dict[Path, str] = {}
        self._models: dict[str, StoredModel | None] = {}

    def of_run(self, settings: Settings) -> list[Any]:
        """Defaults are left out, so that a setting which a later release adds changes no fingerprint."""
        chosen, essential = (
            dotted(settings.model_dump(mode="json", exclude_defaults=True)),
            settings.essentials(),
        )
        keys = sorted(chosen.keys() & essential.keys() - {*CORPUS_KEYS, "start_from"})
        start = settings.start_from and self.of_model(settings.start_from)
        return [[(key, chosen[key]) for key in keys], self.of_data(settings.data), start]

    def of_data(self, data: DataSettings) -> list[Any]:
        splits = [data.parts(split) for split in ("train", "valid", "test")]
        pairs = [
            [self.of_corpus(corpus, sides(direction)) for corpus, direction in parts] for parts in splits
        ]
        return [*pairs, [self.of_corpus(corpus, [language]) for corpus, language in data.monolingual_parts()]]

    def of_corpus(self, corpus: Corpus, languages: Sequence[str]) -> list[Any]:
        def by_content(value: Any) -> Any:
            if isinstance(value, dict):
                return sorted((key, by_content(each)) for key, each in value.items())
            if isinstance(value, list):
                return list(map(by_content, value))
            if not isinstance(value, str) or not Path(value).is_absolute():
                return value
            if value in self.products:
                return self.products[value]
            try:
                paths = dict.fromkeys(path for language in languages for path in expand(value, language))
            except UserError:
                if self.offline:  # a dry run needs no data
                    return value
                raise
            return [(self._digest(path), ending(path)) for path in paths]

        return [languages, by_content(corpus.model_dump(exclude_defaults=True))]

    def of_model(self, reference: str) -> Any:
        if reference in self.products or not (model := self.opened(reference)):
            return self.products.get(reference, reference)
        return [
            model.digest(self._digest),
            model.vocabulary.digest,
            model.decode.model_dump(exclude_defaults=True),
        ]

    def opened(self, reference: str) -> "StoredModel | None":
        """None for a model on the hub, which goes by its name, and for one that a dry run cannot see."""
        if reference not in self._models:
            from orchestrator.tracking.finding import find_finished_model  # and so torch

            is_far = ":/" in reference or (is_storage_uri(self.runs) and not Path(reference).is_absolute())
            is_named = (self.offline and is_far) or (is_hub_model(locate(reference, self.runs)))
            self._models[reference] = None if is_named else find_finished_model(reference, self.runs)
        return self._models[reference]

    def _digest(self, path: Path) -> str:
        if path not in self._digests:  # a dry run creates no folder to remember it in
            self._digests[path] = (self._cache.digest if self._cache.folder.is_dir() else file_digest)(path)
        return self._digests[path]
