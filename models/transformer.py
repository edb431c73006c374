"""The encoder-decoder Transformer (Vaswani et al. 2017), pre- or post-norm, tied or untied.

The encoder reads `<tgt> x </s>`: the target language's tag goes on the source (Johnson et al. 2017).
A pretrained model reads its own prompt instead.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from models.cache import Cache, DecoderState
from models.family import Batch, Example, Group, StagedFamily
from models.layers import (
    DecoderLayer,
    DistanceBias,
    Layer,
    Positions,
    bucketed_bias,
    embedding_table,
    final_norm,
)
from models.packing import Packed, concatenate
from models.settings import ModelSettings, Prompt, Symbols


class Transformer(StagedFamily):
    replayable = True

    def __init__(self, settings: ModelSettings, symbols: Symbols) -> None:
        super().__init__(settings, symbols)
        is_shared = settings.tied or settings.layout.shares_inputs
        source_size = symbols.source_size or (None if is_shared else symbols.size)
        self.source_embedding = embedding_table(source_size, settings.width) if source_size else None
        self.encoder = nn.ModuleList(Layer(settings) for _ in range(settings.layers))
        self.encoder_norm = final_norm(settings)
        self.decoder = nn.ModuleList(DecoderLayer(settings) for _ in range(settings.decoder_depth))
        self.decoder_norm = final_norm(settings)
        buckets = settings.layout.buckets
        self.encoder_distances = embedding_table(buckets, settings.heads) if buckets else None
        self.decoder_distances = embedding_table(buckets, settings.heads) if buckets else None
        if settings.marian:
            self.output_bias = torch.zeros(symbols.size)

    def pack(self, examples: Sequence[Example]) -> Batch:
        openings = [self._prompt(example).opening for example in examples]
        texts = [[*first, *e.target, self.symbols.end] for first, e in zip(openings, examples, strict=True)]
        targets = Packed([text[:-1] for text in texts], self.device)
        labels = targets.per_token(concatenate([text[1:] for text in texts]))
        positions = targets.to_device(np.flatnonzero(targets.position_of_token >= len(openings[0]) - 1))
        return Batch((self._sources(examples), targets), labels, positions, positions[:0])

    def hidden_states(self, sources: Packed, targets: Packed) -> Tensor:
        memories = self._encode(sources)
        places = Positions(self.settings, targets.positions, targets.longest)
        bias = self._distance_bias(self.decoder_distances, two_way=False)
        scope = places.around(self.sentence_scope(targets, targets, self.settings, True, None, bias))
        memory_scope = self.sentence_scope(targets, sources, self.settings)
        x = self.dropout(places.embed(self.embedding, targets.tokens))
        for layer, memory in zip(self.decoder, memories, strict=True):
            x = layer(x, scope, memory, memory_scope)
        return self._finish(x)

    def _sources(self, examples: Sequence[Example]) -> Packed:
        return Packed([self._prompt(e).around(e.source) for e in examples], self.device)

    def _encode(self, sources: Packed) -> list[Tensor]:
        places = Positions(self.settings, sources.positions, sources.longest)
        bias = self._distance_bias(self.encoder_distances, two_way=True)
        scope = places.around(self.sentence_scope(sources, sources, self.settings, False, None, bias))
        table = self.embedding if self.source_embedding is None else self.source_embedding
        x = self.dropout(places.embed(table, sources.tokens))
        encoded = []
        for layer in self.encoder:
            x = layer(x, scope)
            encoded.append(x)
        return self.memories(encoded)

    def memories(self, encoded: list[Tensor]) -> list[Tensor]:
        """From each encoder layer's output to each decoder layer's memory, all [source tokens, width]."""
        return [self.encoder_norm(encoded[-1])] * len(self.decoder)

    def start(self, examples: Sequence[Example]) -> tuple[Tensor, DecoderState]:
        memories = self._encode(sources := self._sources(examples))
        key_values = [
            layer.cross_attention.key_value(memory)  # type: ignore[union-attr, operator]
            for layer, memory in zip(self.decoder, memories, strict=True)
        ]
        memory = Cache.of_prefix(key_values, sources, self.settings.score_scale)
        openings = sources.to_device(np.array([self._prompt(example).opening for example in examples]))
        state = DecoderState(memory.emptied(), memory, torch.full_like(openings[:, 0], -1), longest=0)
        *read, tokens = openings.split(1, 1)
        for given in read:
            state.advance(1)
            self.step(given, state)
        state.forced = len(read)
        return tokens, state

    def step(self, tokens: Tensor, state: DecoderState) -> Tensor:
        assert state.memory
        places = Positions(self.settings, state.positions[:, None], state.longest)
        bias = self._distance_bias(self.decoder_distances, two_way=False)
        by_entry = bias(-state.history.ages) if bias else None
        x = places.embed(self.embedding, tokens)
        for index, layer in enumerate(self.decoder):
            x = layer(x, places.around(state.history.layer(index, by_entry)), None, state.memory.layer(index))
        return self._finish(x)

    def group(self, name: str, parameter: Tensor) -> Group:
        """T5 stores its embeddings already scaled up. At the usual rate, a new token's would never move."""
        group = super().group(name, parameter)
        is_large = name == "embedding" and self.settings.positions == "relative"
        return group._replace(rate=self.settings.width**0.5) if is_large else group

    @torch.no_grad()
    def after_update(self) -> None:
        if self.settings.marian:  # its decoder starts from a vector of zeros
            self.embedding[self.symbols.start] = 0

    def _prompt(self, example: Example) -> Prompt:
        if self.symbols.prompt:
            return self.symbols.prompt(example.source_tag, example.target_tag)
        return Prompt([example.target_tag] * self.settings.tags, [self.symbols.end], [self.symbols.start])

    def _distance_bias(self, table: Tensor | None, two_way: bool) -> DistanceBias | None:
        farthest = self.settings.layout.farthest
        return None if table is None else partial(bucketed_bias, table, farthest, two_way)

    def _finish(self, x: Tensor) -> Tensor:
        x = self.decoder_norm(x)
        return x * self.settings.width**-0.5 if self.settings.layout.shrinks_output else x
