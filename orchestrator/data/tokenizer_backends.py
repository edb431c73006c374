"""The two tokenizer implementations that pretrained models are published with, behind one interface."""

import base64
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from functools import cached_property
from typing import Any

import sentencepiece
from tokenizers import Tokenizer

from orchestrator.data.sentencepiece_models import (
    WORD_START,
    Parts,
    append_tokens,
    disable_normalization,
    extend_table,
    find_missing_characters,
    make_model_lossless,
    score_new_tokens,
)

Files = dict[str, bytes]
TOKENIZER_JSON, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"
SPM_MODEL, TOKEN_TABLE, ADDED_TOKENS = "sentencepiece.bpe.model", "vocab.json", "added_tokens.json"
M2M_100_FILES = (SPM_MODEL, TOKEN_TABLE, ADDED_TOKENS)
SPECIAL_TOKEN_FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {
    "special": True
}


class TokenizerBackend(ABC):
    """Methods that edit the tokenizer return the files that change."""

    unknown_id: int  # -1 if no text encodes to an unknown token
    added_tokens: dict[int, str]  # by id: special tokens and others that a template can spell

    def __init__(self, files: Files, tags: Sequence[str], vocab_size: int) -> None:
        self._files, self._tags, self._vocab_size = files, tags, vocab_size

    @abstractmethod
    def encode_text(self, texts: list[str]) -> list[list[int]]:
        """Text that spells a special token or a language tag is encoded as ordinary text."""

    @abstractmethod
    def encode_template(self, texts: list[str]) -> list[list[int]]:
        """Text that spells a special token or a language tag is encoded as that token."""

    @abstractmethod
    def decode(self, token_ids: Sequence[int], unknown: str) -> str:
        """Writes `unknown` for the unknown token, and omits the other special tokens."""

    @abstractmethod
    def get_token(self, token_id: int) -> str | None: ...

    @abstractmethod
    def get_id(self, token: str) -> int | None: ...

    @abstractmethod
    def find_missing_tokens(self, characters: Set[str]) -> list[str]:
        """The tokens to add so that text of `characters` can be encoded."""

    @abstractmethod
    def make_lossless(self, characters: Set[str]) -> Files:
        """Stops changing text of `characters`. The tokens of `find_missing_tokens` must be added too."""

    @abstractmethod
    def add_tokens(self, tokens: Sequence[Parts], tags: Sequence[str]) -> tuple[Files, int]:
        """Also returns the new vocabulary size."""

    def export(self) -> tuple[Files, list[int] | None]:
        """The files to change for transformers, and the current id of each exported id if ids change."""
        return {}, None

    def list_tokens(self) -> list[str]:
        """By id. A model may have more embedding rows than its tokenizer has tokens."""
        return [self.get_token(index) or f"<unused {index}>" for index in range(self._vocab_size)]


class JsonBackend(TokenizerBackend):
    """A `tokenizer.json`, run by the tokenizers library."""

    def _read_definition(self) -> dict[str, Any]:
        return json.loads(self._files[TOKENIZER_JSON])

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return _build_tokenizer(self._files[TOKENIZER_JSON].decode())

    @cached_property
    def _text_tokenizer(self) -> Tokenizer:
        definition, special = self._read_definition(), {*self.added_tokens.values(), *self._tags}
        if definition["model"]["type"] == "Unigram":
            for entry in (entry for entry in definition["model"]["vocab"] if entry[0] in special):
                entry[0] = f"\n{entry[0]}"  # no line contains a line break
        return _build_tokenizer(json.dumps(definition | {"added_tokens": []}))

    @cached_property
    def unknown_id(self) -> int:  # type: ignore[override]
        model = self._read_definition()["model"]
        token_id = model.get("unk_id", model.get("unk_token") and model["vocab"].get(model["unk_token"]))
        return -1 if token_id is None else token_id

    @cached_property
    def added_tokens(self) -> dict[int, str]:  # type: ignore[override]
        return {index: token.content for index, token in self._tokenizer.get_added_tokens_decoder().items()}

    def encode_text(self, texts: list[str]) -> list[list[int]]:
        return _encode_batch(self._text_tokenizer, texts)

    def encode_template(self, texts: list[str]) -> list[list[int]]:
        return _encode_batch(self._tokenizer, texts)

    def decode(self, token_ids: Sequence[int], unknown: str) -> str:
        if not unknown or self.unknown_id not in token_ids:
            return self._tokenizer.decode(list(token_ids))
        tokens = (
            unknown if token_id == self.unknown_id else self.get_token(token_id) or ""
            for token_id in token_ids
            if token_id == self.unknown_id or token_id not in self.added_tokens
        )
        return self._tokenizer.decoder.decode(list(tokens))

    def get_token(self, token_id: int) -> str | None:
        return self._tokenizer.id_to_token(token_id)

    def get_id(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)

    def find_missing_tokens(self, characters: Set[str]) -> list[str]:
        if self._read_definition()["model"].get("byte_fallback"):
            return []
        text = "".join(characters)
        if pre_tokenizer := self._tokenizer.pre_tokenizer:  # a byte-level one gives a symbol for each byte
            text = "".join(word for word, _ in pre_tokenizer.pre_tokenize_str(text))
        return sorted(symbol for symbol in set(text) if self.get_id(symbol) is None)

    def make_lossless(self, characters: Set[str]) -> Files:
        definition, is_changed = self._read_definition(), False
        normalizer = definition["normalizer"] or {}
        for step in normalizer.get("normalizers", [normalizer]):
            if encoded := step.get("precompiled_charsmap"):
                charsmap = disable_normalization(base64.b64decode(encoded), characters)
                step["precompiled_charsmap"] = base64.b64encode(charsmap).decode()
                is_changed |= step["precompiled_charsmap"] != encoded
            elif step.get("type") in ("NFKC", "NFKD"):
                step["type"], is_changed = "NFC", True
        return {TOKENIZER_JSON: _dump_json(definition)} if is_changed else {}

    def add_tokens(self, tokens: Sequence[Parts], tags: Sequence[str]) -> tuple[Files, int]:
        definition = self._read_definition()
        model = definition["model"]
        stored_scores = dict(model["vocab"])
        old_tokens = self.list_tokens()
        scores = {token: stored_scores.get(token, 0.0) for token in old_tokens}
        new_scores = dict(score_new_tokens(tokens, dict(scores), is_unigram=True)) | dict.fromkeys(tags, 0.0)
        entries = [*((token, scores[token]) for token in old_tokens), *new_scores.items()]
        ids = {token: index for index, (token, _) in enumerate(entries)}
        model["vocab"] = entries if model["type"] == "Unigram" else ids
        if "merges" in model:
            model["merges"] += [parts for parts in tokens if len(parts) == 2]
        definition["added_tokens"] += [
            {"id": ids[tag], "content": tag, **SPECIAL_TOKEN_FLAGS} for tag in tags
        ]
        return {TOKENIZER_JSON: _dump_json(definition)}, len(entries)


class M2M100Backend(TokenizerBackend):
    """As transformers' M2M100Tokenizer: SentencePiece splits the text, and a table gives the ids.

    `added_tokens.json` has the ids of the special tokens and language tags.
    """

    def __init__(self, files: Files, tags: Sequence[str], vocab_size: int) -> None:
        super().__init__(files, tags, vocab_size)
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=files[SPM_MODEL])
        self._table: dict[str, int] = json.loads(files[TOKEN_TABLE])
        self._added_ids: dict[str, int] = json.loads(files[ADDED_TOKENS])
        self._tokens = {token_id: token for token, token_id in (self._table | self._added_ids).items()}
        self.added_tokens = {token_id: token for token, token_id in self._added_ids.items()}
        self.unknown_id = self._table["<unk>"]

    def encode_text(self, texts: list[str]) -> list[list[int]]:
        get_id, unknown_id = self._table.get, self.unknown_id
        split_texts = self._processor.encode(texts, out_type=str, num_threads=1)
        return [[get_id(token, unknown_id) for token in tokens] for tokens in split_texts]

    def encode_template(self, texts: list[str]) -> list[list[int]]:
        def encode_part(part: str) -> list[int]:
            return [self._added_ids[part]] if part in self._added_ids else self.encode_text([part])[0]

        pattern = f"({'|'.join(map(re.escape, self._added_ids))})"
        return [[index for part in re.split(pattern, text) for index in encode_part(part)] for text in texts]

    def decode(self, token_ids: Sequence[int], unknown: str) -> str:
        tokens = (
            unknown * (index == self.unknown_id)
            if index in self.added_tokens
            else self._tokens.get(index, "")
            for index in token_ids
        )
        return "".join(tokens).replace(WORD_START, " ")

    def get_token(self, token_id: int) -> str | None:
        return self._tokens.get(token_id)

    def get_id(self, token: str) -> int | None:
        return self._added_ids.get(token, self._table.get(token))

    def find_missing_tokens(self, characters: Set[str]) -> list[str]:
        return find_missing_characters(self._files[SPM_MODEL], self._table, characters)

    def make_lossless(self, characters: Set[str]) -> Files:
        return {SPM_MODEL: make_model_lossless(self._files[SPM_MODEL], self._table, characters)}

    def add_tokens(self, tokens: Sequence[Parts], tags: Sequence[str]) -> tuple[Files, int]:
        table = extend_table(self._table, map("".join, tokens), self._vocab_size)
        first_tag_id = self._vocab_size + len(table) - len(self._table)
        files = {
            SPM_MODEL: append_tokens(self._files[SPM_MODEL], tokens),
            TOKEN_TABLE: _dump_json(table),
            ADDED_TOKENS: _dump_json(extend_table(self._added_ids, tags, first_tag_id)),
        }
        return files, first_tag_id + len(tags)

    def export(self) -> tuple[Files, list[int]]:
        """M2M100Tokenizer numbers its tags from `len(vocab.json)`, so new tokens move before the tags."""
        table_ids = set(self._table.values())
        tag_ids = sorted(self.added_tokens.keys() - table_ids)
        unused_ids = sorted(set(range(self._vocab_size)) - self._tokens.keys())
        order = [*sorted(table_ids), *tag_ids, *unused_ids]
        new_ids = {old_id: new_id for new_id, old_id in enumerate(order)}
        config = json.loads(self._files[TOKENIZER_CONFIG])
        config.pop("additional_special_tokens", None)
        config["extra_special_tokens"] = [self._tokens[tag_id] for tag_id in tag_ids]
        config["num_madeup_words"] = len(unused_ids)
        config["added_tokens_decoder"] = {
            new_ids[old_id]: {"content": token, **SPECIAL_TOKEN_FLAGS}
            for old_id, token in self.added_tokens.items()
        }
        files = {
            name: _dump_json({token: new_ids[old_id] for token, old_id in table.items()})
            for name, table in ((TOKEN_TABLE, self._table), (ADDED_TOKENS, self._added_ids))
        }
        return files | {TOKENIZER_CONFIG: _dump_json(config)}, order


def load_backend(files: Files, tags: Sequence[str], vocab_size: int) -> TokenizerBackend:
    return (JsonBackend if TOKENIZER_JSON in files else M2M100Backend)(files, tags, vocab_size)


def _build_tokenizer(definition: str) -> Tokenizer:
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _encode_batch(tokenizer: Tokenizer, texts: list[str]) -> list[list[int]]:
    return [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]


def _dump_json(content: dict[str, Any]) -> bytes:
    return json.dumps(content, ensure_ascii=False).encode()
