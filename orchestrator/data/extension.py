"""The pieces that a trained model's vocabulary lacks for a new corpus, and the vectors they start from."""

import json
import unicodedata
from collections import Counter
from collections.abc import Sequence, Set

import regex
from tokenizers import Tokenizer, models, trainers

from orchestrator.data.characters import NOT_TEXT, normalise
from orchestrator.data.sentencepiece_models import Parts
from orchestrator.data.vocabulary import Vocabulary

WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
BYTE = regex.compile("<0x[0-9A-F]{2}>")
FIRST_STAND_IN = 0x10000  # of the characters that stand for pieces


def extend_vocabulary(
    parent: Vocabulary, characters: Set[str], sample: Sequence[str], merge_count: int
) -> Vocabulary:
    """Makes it lossless on the corpus's `characters`, and adds `merge_count` merges learnt from `sample`."""
    characters = {c for c in characters if not c.isspace() and not NOT_TEXT.match(c)}
    vocabulary = parent.with_characters(characters)
    if not merge_count:
        return vocabulary
    if as_bytes := _find_byte_encoded(vocabulary, sorted(characters)):  # merges cannot join byte tokens
        vocabulary = vocabulary.with_pieces([(character,) for character in as_bytes])
    return vocabulary.with_pieces(_joins(vocabulary, list(map(normalise, sample)), merge_count))


def _find_byte_encoded(vocabulary: Vocabulary, characters: list[str]) -> list[str]:
    byte_ids = {
        index for index, token in enumerate(vocabulary.pieces(is_target=True)) if BYTE.fullmatch(token)
    }
    encoded = vocabulary.encode_normalised(characters, is_target=True)
    return [
        character for character, ids in zip(characters, encoded, strict=True) if byte_ids.intersection(ids)
    ]


def _joins(vocabulary: Vocabulary, lines: list[str], count: int) -> list[Parts]:
    """BPE over the words as the vocabulary splits them, with a character standing for each piece."""
    words = Counter(word for line in lines for word in WORD.findall(line))
    split = vocabulary.split_words(list(words))
    used = sorted(set().union(*split))
    stand_ins = {piece: chr(FIRST_STAND_IN + index) for index, piece in enumerate(used)}
    texts = (
        ["".join(map(stand_ins.__getitem__, parts))] * times
        for parts, times in zip(split, words.values(), strict=True)
        if parts[1:]
    )
    learner = Tokenizer(models.BPE())
    trainer = trainers.BpeTrainer(
        vocab_size=len(used) + count,
        min_frequency=2,
        initial_alphabet=list(stand_ins.values()),
        show_progress=False,
    )
    learner.train_from_iterator(texts, trainer)
    back = str.maketrans({stand_in: piece for piece, stand_in in stand_ins.items()})
    merges = json.loads(learner.to_str())["model"]["merges"]
    return [tuple(part.translate(back) for part in parts) for parts in merges]


def origins(parent: Vocabulary, child: Vocabulary, is_target: bool) -> list[list[int]]:
    """For each new id, the old ones that are most like it: the other tags, or the pieces that spell it."""
    pieces = parent.pieces(is_target)
    ids, tags = {piece: token for token, piece in enumerate(pieces)}, set(child.tag_ids.values())

    def spelling(text: str) -> list[int]:
        if not text:
            return []
        length = next((n for n in range(len(text), 1, -1) if text[:n] in ids), 1)
        found = ids.get(text[:length], ids.get(unicodedata.normalize("NFD", text)[0]))
        return [*([] if found is None else [found]), *spelling(text[length:])]

    def normalize_as_parent(piece: str) -> str:
        """So that a new character, such as a full-width comma, starts from what the parent read for it."""
        return (len(piece) == 1 and parent.decode(parent.encode([piece], is_target=True)[0])) or piece

    has_tags = not (is_target and parent.symbols.source_size)
    return [
        list(parent.tag_ids.values()) if has_tags and token in tags else spelling(normalize_as_parent(piece))
        for token, piece in enumerate(child.pieces(is_target)[len(pieces) :], len(pieces))
    ]
