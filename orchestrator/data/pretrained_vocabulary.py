"""A pretrained model's own tokenizer, and the prompt that asks it for a translation."""

import json
import re
from collections.abc import Callable, Sequence, Set
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

from models.pretrained.common import Wording
from models.settings import Prompt, Symbols
from orchestrator.config.languages import english_name
from orchestrator.config.values import sides
from orchestrator.data import tokenizer_backends as backends
from orchestrator.data.sentencepiece_models import Parts
from orchestrator.data.vocabulary import Vocabulary
from orchestrator.errors import UserError
from orchestrator.files import check_version

FORMAT = 3
USAGE = "pretrained.json"
FIELDS = ("source", "source_language", "target_language", "source_tag", "target_tag")
FIELD = re.compile(r"\{(\w+)\}")


class PretrainedVocabulary(Vocabulary):
    """A prompt and its source are encoded apart, in such a way that their ids are those of the whole text."""

    FILES = (
        backends.TOKENIZER_JSON,
        USAGE,
        backends.TOKENIZER_CONFIG,
        "chat_template.jinja",
        *backends.M2M_100_FILES,
    )

    def __init__(self, files: dict[str, bytes]) -> None:
        if backends.TOKENIZER_JSON in files:  # the directory may also hold another tokenizer's vocab.json
            files = {name: content for name, content in files.items() if name not in backends.M2M_100_FILES}
        super().__init__(files)
        usage = check_version(json.loads(files[USAGE]), FORMAT, Path(USAGE))
        self.config: dict[str, Any] = usage["config"]  # the model's, for an export to its layout
        self.wording = wording = Wording(**usage["wording"])
        self.is_symmetric = wording.start is not None  # a language model's prompt runs on into both sides
        self.symbols = Symbols(
            self.config["vocab_size"], wording.start or 0, wording.end, None, cache(self._prompt)
        )
        self._backend = backends.load_backend(files, list(wording.tags.values()), self.symbols.size)
        self._controls = []
        self.marks_target = wording.opens_with_tag or "{target_" in wording.prompt
        before, _, after = wording.prompt.partition("{source}")
        self._before, self._after = before.removesuffix(" "), after.lstrip("\n")
        # White space joins its neighbours in a token: the word after a space, the mark before a line break.
        self._around_source = before.removeprefix(self._before), after.removesuffix(self._after)

    @classmethod
    def of(cls, files: dict[str, bytes], config: dict[str, Any], wording: Wording) -> Self:
        usage = {"format": FORMAT, "config": config, "wording": wording.to_record()}
        return cls(files | {USAGE: json.dumps(usage, indent=1).encode()})

    @cached_property
    def unknown(self) -> int:  # type: ignore[override]
        return self._backend.unknown_id

    @cached_property
    def tag_ids(self) -> dict[str, int]:  # type: ignore[override]
        return {language: self._backend.get_id(tag) or 0 for language, tag in self.wording.tags.items()}

    def encode_normalised(self, lines: list[str], is_target: bool) -> list[list[int]]:
        encode = self._backend.encode_text
        if self.is_symmetric:
            return encode(lines)
        lead, trail = (self._before_target, "") if is_target else self._around_source
        texts = [lead + line + trail for line in lines]
        encoded = _encode_continuations(encode, texts) if is_target or self._before else encode(texts)
        return [ids if line else [] for ids, line in zip(encoded, lines, strict=True)]

    @cached_property
    def _before_target(self) -> str:
        return "" if self.wording.prompt.endswith(("\n", *self._backend.added_tokens.values())) else " "

    def _prompt(self, source: str, target: str) -> Prompt:
        wording, tags = self.wording, self.wording.tags
        values = [None, english_name(source), english_name(target), tags.get(source), tags.get(target)]
        filled = {name: value for name, value in zip(FIELDS, values, strict=True) if value}
        before, after = (
            FIELD.sub(lambda field: filled.get(field[1], field[0]), text)
            for text in (self._before, self._after.removesuffix(" "))
        )
        encode = self._backend.encode_template
        if wording.start is None:
            symbol, words = encode(["" if before.startswith(wording.first) else wording.first, before])
            return Prompt(symbol + words, _encode_continuations(encode, [after])[0])
        first, last = encode([before, after])
        opening = [wording.start, *([self.tag_ids[target]] if wording.opens_with_tag else [])]
        return Prompt(first, [*last, wording.end], opening)

    def tags(self, source: str, target: str) -> tuple[str, str]:
        return (self._tag(source), self._tag(target)) if self.wording.tags else (source, target)

    def _detokenize(self, tokens: Sequence[int], unknown: str) -> str:
        before_end = takewhile(lambda token: token not in self.wording.other_ends, tokens)
        text = self._backend.decode(list(before_end), unknown)
        return text if self.wording.is_chat else text.partition("\n")[0]

    @cached_property
    def closing(self) -> Sequence[int]:
        ends_at_line_break = not (self.is_symmetric or self.wording.is_chat)
        candidates = range(self.symbols.size) if ends_at_line_break else ()
        line_breaks = (token for token in candidates if "\n" in self._backend.decode([token], ""))
        return [*self.wording.other_ends, *line_breaks]

    def pieces(self, is_target: bool) -> list[str]:
        return self._backend.list_tokens()

    def split_words(self, words: list[str]) -> list[list[str]]:
        if self.is_symmetric:
            return super().split_words(words)
        encoded = _encode_continuations(self._backend.encode_text, [f" {word}" for word in words])
        pieces = self.pieces(is_target=True)
        return [[pieces[token] for token in ids] for ids in encoded]

    def with_prompt(self, prompt: str) -> Self:
        prompt = prompt.replace("\\n", "\n")  # as a shell, or YAML without double quotes, leaves it
        known = FIELDS if self.wording.tags else FIELDS[:3]
        for field in (field for field in FIELD.findall(prompt) if field not in known):
            raise UserError(f"data.prompt has {{{field}}}; this model's fields are {', '.join(known)}")
        if prompt.count("{source}") != 1:
            raise UserError("data.prompt must have {source} once, where the sentence goes")
        if not self.is_symmetric and not prompt.partition("{source}")[2].strip():
            raise UserError('data.prompt must go on after {source}, as in "...\\n{target_language}:"')
        is_chat = self.wording.is_chat and self._backend.added_tokens[self.wording.end] in prompt
        return self.of(self.files, self.config, self.wording._replace(prompt=prompt, is_chat=is_chat))

    def with_languages(self, directions: Sequence[str]) -> Self:
        """A model without tags reads a language's name."""
        new = self._untagged(language for direction in directions for language in sides(direction))
        return self._with([], {each: f"__{each}__" for each in new}) if new and self.wording.tags else self

    def with_pieces(self, pieces: Sequence[Parts]) -> Self:
        return self._with(pieces, {})

    def with_characters(self, characters: Set[str]) -> Self:
        vocabulary = type(self)(self.files | self._backend.make_lossless(characters))
        missing_tokens = self._backend.find_missing_tokens(characters)
        return (
            vocabulary.with_pieces([(token,) for token in missing_tokens]) if missing_tokens else vocabulary
        )

    def export_tokenizer(self) -> tuple[dict[str, bytes], list[int] | None]:
        """The files for transformers, and the current id of each exported id if the ids change."""
        changed_files, order = self._backend.export()
        return {name: content for name, content in self.files.items() if name != USAGE} | changed_files, order

    def _with(self, pieces: Sequence[Parts], tags: dict[str, str]) -> Self:
        changed_files, vocab_size = self._backend.add_tokens(pieces, list(tags.values()))
        wording = self.wording._replace(tags=self.wording.tags | tags)
        return self.of(self.files | changed_files, self.config | {"vocab_size": vocab_size}, wording)


def _encode_continuations(
    encode: Callable[[list[str]], list[list[int]]], texts: list[str]
) -> list[list[int]]:
    """As in the middle of a text, where no tokenizer adds a space of its own."""
    context, *encoded = encode([f"\n{text}" for text in ["", *texts]])
    return [ids[len(context) :] for ids in encoded]
