"""A pretrained model's tokenizer as transformers loads it, cached once and then run without transformers."""

import json
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from platformdirs import user_cache_path

from models.pretrained.common import Config, Wording, get_eos_ids
from models.pretrained.layouts import LAYOUTS
from orchestrator import __version__
from orchestrator.data.cache import FolderCache, fingerprint
from orchestrator.data.pretrained_vocabulary import USAGE, PretrainedVocabulary
from orchestrator.data.tokenizer_backends import (
    ADDED_TOKENS,
    SPM_MODEL,
    TOKEN_TABLE,
    TOKENIZER_CONFIG,
    TOKENIZER_JSON,
)
from orchestrator.errors import UserError

SOURCES = ("*token*.json", "vocab.json", "merges.txt", "*.model", "*.jinja")
CACHE_VERSION = 2  # raise it whenever the same files would give another cache entry


def load_pretrained_vocabulary(
    directory: Path, config: Config, generation_config: Config
) -> PretrainedVocabulary:
    if (directory / USAGE).exists():
        return PretrainedVocabulary.load(directory)
    cache = FolderCache(user_cache_path("raymt") / "tokenizers")
    sources = sorted({path for pattern in SOURCES for path in directory.glob(pattern)})
    if not any(path.name in (TOKENIZER_JSON, TOKEN_TABLE) or path.suffix == ".model" for path in sources):
        raise UserError(f"{directory} has no tokenizer; save the model's tokenizer there too")
    eos_ids = get_eos_ids(config, generation_config)
    versions = [CACHE_VERSION, version("transformers"), __version__]
    key = fingerprint([config, eos_ids, list(map(cache.digest, sources)), versions])
    return PretrainedVocabulary.load(cache.entry(key, partial(_write_vocabulary, directory, config, eos_ids)))


def _write_vocabulary(directory: Path, config: Config, eos_ids: list[int], output_directory: Path) -> None:
    from transformers import AutoTokenizer, logging

    logging.set_verbosity_error()
    try:
        tokenizer = AutoTokenizer.from_pretrained(directory, local_files_only=True, trust_remote_code=False)
        files = _serialize_tokenizer(tokenizer)
        if "raymt" in config:  # fine-tuning may have changed its prompt and languages
            wording = Wording(**config["raymt"]["wording"])
        else:
            wording = _build_wording(config, tokenizer, eos_ids)
    except Exception as error:  # transformers raises many kinds
        raise UserError(f"cannot read the tokenizer in {directory}: {str(error).splitlines()[0]}") from None
    model_config = {key: value for key, value in config.items() if key != "raymt"}
    PretrainedVocabulary.of(files, model_config, wording).save(output_directory)


def _build_wording(config: Config, tokenizer: Any, eos_ids: list[int]) -> Wording:
    wording = LAYOUTS[config["model_type"]].wording(config, tokenizer, eos_ids)
    other_ends = {*eos_ids, tokenizer.eos_token_id} - {wording.end}
    return wording._replace(other_ends=sorted(other_ends.intersection(range(config["vocab_size"]))))


def _serialize_tokenizer(tokenizer: Any) -> dict[str, bytes]:
    with TemporaryDirectory() as temporary_directory:
        tokenizer.save_pretrained(temporary_directory)
        saved = {
            path.name: path.read_bytes() for path in Path(temporary_directory).iterdir() if path.is_file()
        }
    files = {name: saved[name] for name in (TOKENIZER_CONFIG, "chat_template.jinja") if name in saved}
    if type(tokenizer).__name__ == "M2M100Tokenizer":
        added_tokens = json.dumps(tokenizer.get_added_vocab() | tokenizer.lang_token_to_id).encode()
        return files | {name: saved[name] for name in (SPM_MODEL, TOKEN_TABLE)} | {ADDED_TOKENS: added_tokens}
    serialized = tokenizer.backend_tokenizer.to_str()
    definition = json.loads(serialized)
    # T5Tokenizer assumes that `<unk>` has id 2, which is MADLAD-400's `</s>`.
    if definition["model"].get("unk_id") not in (None, tokenizer.unk_token_id):
        definition["model"]["unk_id"] = tokenizer.unk_token_id
        serialized = json.dumps(definition, ensure_ascii=False)
    return files | {TOKENIZER_JSON: serialized.encode()}
