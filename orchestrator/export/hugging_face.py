"""A folder for `from_pretrained`, which raymt can also read back."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import save_file

from models.family import Family
from models.pretrained import equivalents, layouts
from orchestrator.data.pretrained_vocabulary import PretrainedVocabulary
from orchestrator.data.vocabulary import SharedVocabulary, Vocabulary
from orchestrator.storage.stored_model import CONFIG, FORMAT, GENERATION, StoredModel
from orchestrator.storage.weight_files import WEIGHTS


def write(stored: StoredModel, model: Family, folder: Path) -> None:
    settings, symbols, decode, vocabulary = model.settings, model.symbols, stored.decode, stored.vocabulary
    equivalents.check_exportable(settings)
    record = {"format": FORMAT, **stored.record()}
    generation: dict[str, Any] = {"eos_token_id": symbols.end, "max_new_tokens": 512}
    if isinstance(vocabulary, PretrainedVocabulary):
        config = {key: value for key, value in vocabulary.config.items() if key != "torch_dtype"}
        config |= {"dtype": "float32"}
        tokenizer_files, token_order = vocabulary.export_tokenizer()
        weights = model.state_dict()
        if token_order:
            weights |= {name: weights[name][token_order] for name in weights.keys() & {"embedding", "output"}}
        weights = layouts.weights_for(weights, settings)
        record["wording"] = vocabulary.wording.to_record()
        generation |= {key: config.get(key) for key in ("decoder_start_token_id", "pad_token_id")}
        if other_ends := vocabulary.wording.other_ends:
            generation["eos_token_id"] = [symbols.end, *other_ends]
        for name, content in tokenizer_files.items():
            (folder / name).write_bytes(content)
    else:
        config = equivalents.config_for(settings, symbols)
        weights = equivalents.weights_for(model.state_dict(), settings, symbols)
        generation |= dict.fromkeys(("decoder_start_token_id", "pad_token_id"), symbols.start)
        generation |= {"suppress_tokens": vocabulary.never_generated}
        _write_tokenizer(vocabulary, folder)
    beam = {"num_beams": decode.beam, "length_penalty": decode.length_penalty} if decode.beam > 1 else {}
    _write_json(folder / CONFIG, config | {"raymt": record})
    _write_json(folder / GENERATION, generation | beam)
    save_file(weights, folder / WEIGHTS, {"format": "pt"})


def _write_tokenizer(vocabulary: Vocabulary, folder: Path) -> None:
    """As a MarianTokenizer, which spells a tag `>>de<<` and starts the decoder on `<pad>`."""
    config: dict[str, Any] = {}
    if isinstance(vocabulary, SharedVocabulary):
        for name in ("source.spm", "target.spm"):
            (folder / name).write_bytes(vocabulary.files[vocabulary.FILES[0]])
        pieces = vocabulary.pieces(is_target=True)
        pieces[vocabulary.symbols.start] = "<pad>"
        for language in vocabulary.languages:
            pieces[vocabulary.tags(language, language)[0]] = f">>{language}<<"
        _write_json(folder / "vocab.json", {piece: index for index, piece in enumerate(pieces)})
    else:
        vocabulary.save(folder)
        config = json.loads(vocabulary.files.get("tokenizer_config.json", b"{}"))
    _write_json(folder / "tokenizer_config.json", config | {"tokenizer_class": "MarianTokenizer"})


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=1) + "\n")
