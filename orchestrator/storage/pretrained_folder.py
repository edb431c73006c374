"""Folders in the Hugging Face layout: pretrained models, and our own exports."""

import json
from pathlib import Path
from typing import Any

from models.pretrained import marian
from models.pretrained.common import Config
from models.pretrained.layouts import LAYOUTS, check_architecture
from models.settings import ModelSettings
from orchestrator.config.schema import validate
from orchestrator.config.settings import DecodeSettings
from orchestrator.data.marian_vocabulary import MarianVocabulary
from orchestrator.data.vocabulary import SharedVocabulary, Vocabulary
from orchestrator.errors import UserError
from orchestrator.files import check_version
from orchestrator.storage.pretrained_tokenizer import load_pretrained_vocabulary
from orchestrator.storage.stored_model import CONFIG, FORMAT, GENERATION, StoredModel
from orchestrator.storage.weight_files import read_weights, weight_files


def open_pretrained(folder: Path) -> StoredModel:
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        check_architecture(config)
        if "raymt" in config:
            return _open_exported(folder, config)
        has_generation_config = (folder / GENERATION).exists()
        generation_config = json.loads((folder / GENERATION).read_bytes()) if has_generation_config else {}
        vocabulary: Vocabulary
        if layout := LAYOUTS.get(config["model_type"]):
            settings = layout.settings_from(config, read_weights(weight_files(folder)))
            vocabulary = load_pretrained_vocabulary(folder, config, generation_config)
            directions = layout.directions(config)
        else:
            vocabulary = MarianVocabulary.load(folder)
            settings = marian.settings_from(config, vocabulary.has_tags)
            read, written = ([], []) if vocabulary.has_tags else vocabulary.languages
            directions = [f"{source}-{target}" for source in read for target in written]
        decode = _build_decode_settings(config | generation_config, settings)
        return StoredModel(folder, settings, decode, directions, vocabulary, "theirs", is_published=True)
    except (ValueError, KeyError) as error:
        cause = f"its {CONFIG} lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise UserError(f"raymt cannot read the model in {folder}: {cause}") from None


def _build_decode_settings(config: Config, settings: ModelSettings) -> DecodeSettings:
    search = {"beam": config.get("num_beams"), "length_penalty": config.get("length_penalty")}
    given = {key: value for key, value in search.items() if value is not None}
    # Marian's own limit. A vocabulary that was learnt mostly from English cuts other languages finer.
    return DecodeSettings(length_ratio=3 if settings.marian else 4, **given)


def _open_exported(folder: Path, config: Config) -> StoredModel:
    record: dict[str, Any] = check_version(config["raymt"], FORMAT, folder / CONFIG)
    settings = validate(ModelSettings, record["model"], "model.")
    decode = validate(DecodeSettings, record["decode"] | {"restrict": False}, "decode.")
    known = {"directions": record["directions"], "inherited": record.get("inherited", [])}
    known["copies_spans"] = record.get("copies_spans", False)
    if settings.layout.name in LAYOUTS:
        vocabulary: Vocabulary = load_pretrained_vocabulary(folder, config, {})
        return StoredModel(folder, settings, decode, vocabulary=vocabulary, layout="theirs", **known)
    vocabulary = MarianVocabulary.load(folder)
    if not settings.marian:
        vocabulary = SharedVocabulary({SharedVocabulary.FILES[0]: vocabulary.files["source.spm"]})
    return StoredModel(folder, settings, decode, vocabulary=vocabulary, layout="exported", **known)
