"""A folder for CTranslate2."""

import tempfile
from importlib.util import find_spec
from pathlib import Path

from models.family import Family
from models.pretrained import equivalents, layouts
from models.pretrained.ctranslate2 import spec_for
from orchestrator.data.pretrained_vocabulary import PretrainedVocabulary
from orchestrator.errors import UserError
from orchestrator.export import hugging_face
from orchestrator.storage.stored_model import StoredModel


def write(stored: StoredModel, model: Family, folder: Path) -> None:
    equivalents.check_exportable(model.settings)
    if not find_spec("ctranslate2"):
        raise UserError("this export needs CTranslate2; run: pip install ctranslate2")
    vocabulary = stored.vocabulary
    if model.settings.layout.name in layouts.LAYOUTS:  # it has its own converter for those
        from ctranslate2.converters import TransformersConverter

        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            hugging_face.write(stored, model, Path(scratch))
            TransformersConverter(scratch).convert(str(folder), force=True)
    else:
        spec = spec_for(model, vocabulary.pieces(False), vocabulary.pieces(True), vocabulary.never_generated)
        spec.validate()
        spec.optimize()
        spec.save(str(folder))
    if isinstance(vocabulary, PretrainedVocabulary):  # with the ids of the converted model
        vocabulary = PretrainedVocabulary(vocabulary.files | vocabulary.export_tokenizer()[0])
    vocabulary.save(folder)
