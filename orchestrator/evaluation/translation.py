"""Text in, text out, line for line."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache, partial
from itertools import chain
from threading import Lock
from typing import NamedTuple, Self

import numpy as np
import torch

from models.ensemble import EnsembleDecoder
from models.family import Example, Family, is_replayable
from models.fast.decoding import FastDecoder, usual_size
from models.fast.replay import ReplayingDecoder
from models.search import Hypothesis, Search
from models.settings import Layout
from orchestrator.config.data import MAX_SENTENCE_TOKENS
from orchestrator.config.language_tags import resolve_language
from orchestrator.config.languages import ANY_SCRIPT_ASKED, choose, closest, is_same
from orchestrator.config.settings import DecodeSettings, Sampling
from orchestrator.config.values import same_direction, sides
from orchestrator.data.characters import in_spelling, is_romanian
from orchestrator.data.detection import Judge, reranker
from orchestrator.data.length_limit import estimate_length_factor
from orchestrator.data.prepared import Pieces
from orchestrator.data.vocabulary import Vocabulary
from orchestrator.errors import UserError
from orchestrator.evaluation.consensus import LEAST_PROBABILITY, expected_merits
from orchestrator.evaluation.metrics import Yardstick
from orchestrator.evaluation.scores import tokenizer_for
from orchestrator.evaluation.span_copying import PLACEHOLDER_STYLES, UNKNOWN_MARK, RestoredLine, SpanCopier
from orchestrator.hardware import (
    compute_dtype,
    computing_in,
    decoding_memory,
    in_halves,
    in_lanes,
    lanes,
)
from orchestrator.storage.stored_model import ANY_DIRECTION, StoredModel
from orchestrator.workers import Workers

CutReport = Callable[[int, str], None]  # takes a line's index, and a message on what was truncated or lost
FEWEST_TO_SHARE = 8  # lines for each worker or lane
LONG_LINE = 10_000  # characters
PROMPT_TOKENS = 32
BATCH_TOKENS = {"cpu": 1 << 14, "cuda": 1 << 18}
SHORTEST_COUNTED = 8  # tokens; a line's logits take the same memory however short it is


class Translation(NamedTuple):
    text: str
    score: float  # log-probability, divided by length ** decode.length_penalty; or MBR's expected merit


class _Attempt(NamedTuple):
    """One line's result under one placeholder style."""

    restored: list[RestoredLine]  # for each alternative
    scores: list[float]
    truncations: list[str]

    @property
    def dropped_count(self) -> int:
        return len(self.restored[0].dropped_spans)


class Translator:
    """Holds the model's weights as they are now."""

    def __init__(
        self,
        model: Family,
        vocabulary: Vocabulary,
        settings: DecodeSettings,
        directions: Sequence[str],
        pieces: Pieces | None = None,
        workers: Workers | None = None,
        inherited: Sequence[str] = (),
        others: Sequence[Family] = (),
        copies_spans: bool = True,
        is_published: bool = False,
    ) -> None:
        """`directions` are those trained on, if known, and `inherited` those of its parents.

        All `workers` must be given the same lines. With `others`, it is an ensemble. The length limit
        of a model that `is_published` was fitted to no corpus, so it is scaled for each direction.
        """
        self.vocabulary, self.settings, self.directions, self.pieces = (
            vocabulary,
            settings,
            directions,
            pieces,
        )
        self.workers, self.inherited = workers or Workers(alone=True), inherited
        self._span_copier = SpanCopier(vocabulary, copies_spans)
        self._get_length_factor = cache(
            lambda source, target: estimate_length_factor(vocabulary, source, target) if is_published else 1
        )
        self.dtype = compute_dtype(settings.precision, model.device)
        self._on_gpu = model.device.type == "cuda"
        decoders = [_decoder_for(settings, each)(each, self.dtype) for each in (model, *others)]
        self.decoder = EnsembleDecoder(decoders) if others else decoders[0]
        self.model, *_ = self.models = [each.model for each in decoders]
        self.sharers = lanes(model.device) * self.workers.count  # each is to get a batch
        self._turn = Lock() if self._on_gpu else nullcontext()  # graphs hold one batch at a time

    @classmethod
    def of(cls, stored: StoredModel, settings: DecodeSettings, device: torch.device) -> Self:
        first, *others = (
            each.network(device, compute_dtype(settings.precision, device)) for each in stored.members
        )
        pieces = stored.pieces() if settings.restrict else None
        return cls(
            first,
            stored.vocabulary,
            settings,
            stored.directions,
            pieces,
            inherited=stored.inherited,
            others=others,
            copies_spans=stored.members[0].copies_spans,
            is_published=stored.members[0].is_published,
        )

    def computing(self) -> torch.autocast:
        """A frozen model casts for itself. A GPU also needs autocast to choose its attention kernel."""
        return computing_in(self.dtype if self._on_gpu else torch.float32, self.model.device)

    def check(self, source: str, target: str) -> None:
        check_direction(self.vocabulary, [*self.directions, *self.inherited], source, target)
        reranker(self.settings.rerank, target)
        self._allowed(source, target)

    def was_trained_on(self, source: str, target: str) -> bool:
        """A pretrained model is taken to know any direction with a language that is not one of ours."""
        known = [direction for direction in (*self.directions, *self.inherited) if direction != ANY_DIRECTION]
        languages = {language for direction in known for language in sides(direction)}
        if not (choose(source, languages) and choose(target, languages)):
            return not known or ANY_DIRECTION in self.inherited
        asked = f"{choose(source, languages)}-{choose(target, languages)}"
        return any(same_direction(asked, direction) for direction in known)

    def examples(
        self, lines: Sequence[str], source: str, target: str, on_cut: CutReport | None = None
    ) -> list[Example]:
        tags = self.vocabulary.tags(source, target)
        lines = self._respell_romanian(lines, source)
        # Long lines are encoded one at a time, so that only what will be read of them is held.
        encoded = self.vocabulary.encode(line if len(line) < LONG_LINE else "" for line in lines)
        for index, line in enumerate(lines):
            tokens = encoded[index] or self.vocabulary.encode([line])[0]
            encoded[index] = tokens[:MAX_SENTENCE_TOKENS]
            if on_cut and len(tokens) > MAX_SENTENCE_TOKENS:
                on_cut(
                    index, f"only the first {MAX_SENTENCE_TOKENS:,} of its {len(tokens):,} tokens were read"
                )
        return [Example(*tags, tokens) for tokens in encoded]

    def translate(
        self,
        lines: Sequence[str],
        source: str,
        target: str,
        on_cut: CutReport | None = None,
        on_loss: CutReport | None = None,
    ) -> list[str]:
        """A blank line stays blank."""
        return [found[0].text for found in self.alternatives(lines, source, target, on_cut, on_loss=on_loss)]

    def alternatives(
        self,
        lines: Sequence[str],
        source: str,
        target: str,
        on_cut: CutReport | None = None,
        count: int = 1,
        sampling: Sampling | None = None,
        places: Sequence[Sequence[int]] = (),
        on_loss: CutReport | None = None,
    ) -> list[list[Translation]]:
        """Up to `count` for each line: the best of the beam, or samples drawn by its place in the input.

        `on_cut` is called for a line that meets a length limit, and `on_loss` for one that loses characters.
        """
        lines = self._respell_romanian(lines, source)
        copier, best, pending = self._span_copier, dict[int, _Attempt](), list(range(len(lines)))
        for style in PLACEHOLDER_STYLES:
            masked_lines = [copier.mask(lines[index], source, style) for index in pending]
            model_inputs = [masked.model_input for masked in masked_lines]
            seeds = [places[index] for index in pending] if places else []
            results, truncations = self._search(model_inputs, source, target, count, sampling, seeds)
            for row, (index, masked) in enumerate(zip(pending, masked_lines, strict=True)):
                restored = [copier.restore(masked, result.text, target) for result in results[row]]
                attempt = _Attempt(restored, [result.score for result in results[row]], truncations[row])
                if index not in best or attempt.dropped_count < best[index].dropped_count:
                    best[index] = attempt
            if not (pending := [index for index in pending if best[index].dropped_count]):
                break
        for index, attempt in best.items():
            losses = [message for restored in attempt.restored for message in restored.describe_losses()]
            for report, messages in ((on_cut, attempt.truncations), (on_loss, losses)):
                if report:
                    for message in dict.fromkeys(messages):
                        report(index, message)
        return [
            [
                Translation(line.text, score)
                for line, score in zip(attempt.restored, attempt.scores, strict=True)
            ]
            for attempt in best.values()
        ]

    def _respell_romanian(self, lines: Sequence[str], source: str) -> Sequence[str]:
        spelling = is_romanian(source) and self.vocabulary.romanian_spelling
        return [in_spelling(line, spelling) for line in lines] if spelling else lines

    def _search(
        self,
        lines: Sequence[str],
        source: str,
        target: str,
        count: int,
        sampling: Sampling | None,
        places: Sequence[Sequence[int]],
    ) -> tuple[list[list[Translation]], dict[int, list[str]]]:
        """Unknown tokens are decoded as `UNKNOWN_MARK`. Also returns each line's truncation messages."""
        truncations = defaultdict[int, list[str]](list)

        def on_cut(index: int, message: str) -> None:
            truncations[index].append(message)

        settings, examples = self.settings, self.examples(lines, source, target, on_cut)
        length_ratio = settings.length_ratio * self._get_length_factor(source, target)
        limits = [int(len(e.source) * length_ratio) + settings.length_extra for e in examples]
        banned, allowed = self.vocabulary.never_generated, self._allowed(source, target)
        closing, is_ours = self._mask(self.vocabulary.closing), self.model.settings.layout == Layout()
        search = Search(self.decoder, settings.length_penalty, banned, allowed, closing, charges_cut=is_ours)
        judge = None if sampling else reranker(settings.rerank, target)
        width, least = count if sampling else max(count, settings.beam), 0.0
        if by_consensus := not sampling and settings.mbr:
            width, least, sampling = by_consensus, LEAST_PROBABILITY, Sampling()
            places = [example.source for example in examples]  # so that a line's place does not matter

        def decode(batch: list[int]) -> list[tuple[int, list[Hypothesis]]]:
            inputs = [examples[index] for index in batch], [limits[index] for index in batch]
            with self._turn, self.computing():
                if not sampling:
                    return list(zip(batch, search.beam(*inputs, width), strict=True))
                draws = _draws(sampling.seed, [places[index] for index in batch], width, max(inputs[1]) + 1)
                samples = search.sample(
                    *inputs, draws.to(self.model.device), sampling.temperature, sampling.top_p, least
                )
                return list(zip(batch, samples, strict=True))

        batches = self.workers.share(list(self._batches(examples, width, length_ratio)))
        at_once = lanes(self.model.device)
        found = list(chain.from_iterable(in_lanes(partial(in_halves, decode), batches, at_once)))
        if by_consensus:
            found = [(index, self._by_consensus(each, lines[index], target)) for index, each in found]
        translations = [[Translation("", 0.0)] for _ in lines]
        for index, each in sorted(self.workers.gather(found)):
            kept = self._on_target_first(each, judge, count) if judge else each[:count]
            translations[index] = [
                Translation(self.vocabulary.decode(h.tokens, UNKNOWN_MARK), h.score) for h in kept
            ]
            if any(len(hypothesis.tokens) == limits[index] for hypothesis in kept):
                on_cut(index, f"its translation was stopped at the limit of {limits[index]:,} tokens")
        return translations, truncations

    def _by_consensus(self, samples: list[Hypothesis], source: str, target: str) -> list[Hypothesis]:
        """The distinct ones, best first and scored by their expected merit."""
        texts = [self.vocabulary.decode(each.tokens) for each in samples]
        yardstick = Yardstick(target, tokenizer_for(texts, target), device=self.model.device)
        merits = expected_merits(texts, source, yardstick.metric(self.settings.mbr_metric))
        distinct = {
            text: each._replace(score=merits[text]) for text, each in zip(texts, samples, strict=True)
        }
        return sorted(distinct.values(), key=lambda each: -each.score)

    def _on_target_first(self, hypotheses: list[Hypothesis], judge: Judge, count: int) -> list[Hypothesis]:
        on, off = list[Hypothesis](), list[Hypothesis]()
        for hypothesis in hypotheses:
            if len(on) < count:
                (on if judge.accepts(self.vocabulary.decode(hypothesis.tokens)) else off).append(hypothesis)
        return (on + off)[:count]

    def _allowed(self, source: str, target: str) -> torch.Tensor | None:
        if not self.settings.restrict:
            return None
        tag, symbols = self.vocabulary.tags(source, target)[1], self.vocabulary.symbols
        known = [
            ids for code, ids in (self.pieces or {}).items() if self.vocabulary.tags(source, code)[1] == tag
        ]
        if not known:
            raise UserError(f"this model does not record its {target} pieces; set decode.restrict=false")
        return self._mask([*known[0], symbols.end])

    def _mask(self, tokens: Sequence[int]) -> torch.Tensor | None:
        if not tokens:
            return None
        mask = torch.zeros(self.vocabulary.symbols.size, dtype=torch.bool)
        mask[list(tokens)] = True
        return mask.to(self.model.device)

    def _batches(self, examples: Sequence[Example], width: int, length_ratio: float) -> Iterator[list[int]]:
        """Indices of sources of similar length, which tend to finish together."""
        order = sorted(
            (i for i, e in enumerate(examples) if e.source), key=lambda i: -len(examples[i].source)
        )
        start, share = 0, max(FEWEST_TO_SHARE, -(-len(order) // self.sharers))
        tokens = self.settings.batch_tokens or BATCH_TOKENS[self.model.device.type]
        while start < len(order):
            longest = max(SHORTEST_COUNTED, len(examples[order[start]].source))
            affordable = decoding_memory(self.model.device) // self._bytes_for(longest, width, length_ratio)
            fitting = min(tokens // (width * longest), affordable)
            size = usual_size(max(1, min(share, fitting)))
            yield order[start : start + size]
            start += size

    def _bytes_for(self, source: int, width: int, length_ratio: float) -> int:
        """Roughly, of one line's cache and logits. Only a large model is held back by them."""
        usual_ratio = max(2, int(length_ratio / 2))
        shape, entries = self.model.settings, PROMPT_TOKENS + source * (1 + usual_ratio * width)
        entry = 2 * shape.decoder_depth * shape.key_heads * shape.head_width
        return 4 * len(self.models) * (entries * entry + width * self.vocabulary.symbols.size)


def check_direction(vocabulary: Vocabulary, known: Sequence[str], source: str, target: str) -> None:
    """Refuses a direction in which a model of the `known` ones would silently write another language."""
    if is_same(source, target):
        raise UserError(f"cannot translate from {source} to {target}; name two different languages")
    vocabulary.tags(source, target)
    written = [] if ANY_DIRECTION in known else sorted({sides(direction)[1] for direction in known})
    if written and not closest(resolve_language(target, written), written, within=ANY_SCRIPT_ASKED):
        raise UserError(f"the model was never trained to write {target}; it writes {', '.join(written)}")


def _decoder_for(settings: DecodeSettings, model: Family) -> type[FastDecoder]:
    replays = model.device.type == "cuda" and settings.graphs and is_replayable(model)
    return ReplayingDecoder if replays else FastDecoder


def decoding_path(settings: DecodeSettings, model: Family) -> str:
    """For the log."""
    device = model.device
    path = _decoder_for(settings, model).describe(compute_dtype(settings.precision, device), device)
    return f"{path}, in {lanes(device)} lane(s)"


def _draws(seed: int, places: Sequence[Sequence[int]], count: int, steps: int) -> torch.Tensor:
    """[lines, count, steps]. A line's numbers do not depend on the other lines or their lengths."""
    rows = [np.random.RandomState([seed, *place]).random_sample((steps, count)).T for place in places]
    return torch.from_numpy(np.stack(rows))
