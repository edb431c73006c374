"""LM4MT: one causal decoder reads `<src> x <tgt> y </s>` (Wang et al. 2021, section 3.2).

The `<tgt>` tag ends the source, so predicting it counts towards the source-side loss. Without tags, the
start symbol stands in both places. Two variants go beyond the paper: positions that restart at `<tgt>`, and a
source whose tokens all see each other, which leaves nothing of it to predict.
"""

from collections.abc import Sequence

import numpy as np
import torch
from models.attention import Scope, sentence_scope
from models.positions import Positions
from numpy.typing import NDArray
from torch import Tensor, nn

from models.cache import Cache, DecoderState, RecordingScope
from models.family import Example, Family, Predictions
from models.layers import Layer, final_norm
from models.packing import Packed, concatenate
from models.settings import ModelSettings, Symbols


class LM4MT(Family):
    def __init__(self, settings: ModelSettings, symbols: Symbols) -> None:
        super().__init__(settings, symbols)
        self.layers = nn.ModuleList(Layer(settings) for _ in range(settings.layers))
        self.norm = final_norm(settings)

    def forward(self, examples: Sequence[Example]) -> Predictions:
        texts = [
            [self._tag(e.source_tag), *e.source, self._tag(e.target_tag), *e.target, self.symbols.end]
            for e in examples
        ]
        inputs = Packed([text[:-1] for text in texts], self.device)
        prefixes = np.array([1 + len(example.source) for example in examples])
        prefix_of_token = prefixes[inputs.sentence_of_token]
        is_source = inputs.position_of_token < prefix_of_token
        positions = inputs.positions
        if self.settings.target_positions == "restart":
            positions = inputs.per_token(inputs.position_of_token - prefix_of_token * ~is_source)
        hidden = self._read(inputs, positions, self._scope(inputs, prefixes))
        is_predicted = is_source & (not self.settings.has_bidirectional_prefix)
        return Predictions(
            self.norm(hidden),
            labels=inputs.per_token(concatenate([text[1:] for text in texts])),
            target_positions=inputs.to_device(np.flatnonzero(~is_source)),
            source_positions=inputs.to_device(np.flatnonzero(is_predicted)),
        )

    def start(self, examples: Sequence[Example]) -> tuple[Tensor, DecoderState]:
        prefix = Packed([[self._tag(e.source_tag), *e.source] for e in examples], self.device)
        scope = RecordingScope(self._scope(prefix, prefix.lengths))
        self._read(prefix, prefix.positions, scope)
        history = Cache.of_prefix(scope.key_values, prefix)
        tokens = torch.tensor([[self._tag(example.target_tag)] for example in examples], device=self.device)
        read = prefix.lengths * (self.settings.target_positions == "continue")
        return tokens, DecoderState(history, None, prefix.to_device(read - 1), prefix.longest)

    def step(self, tokens: Tensor, state: DecoderState) -> Tensor:
        places = Positions(self.settings, state.positions[:, None], state.longest)
        x = places.embed(self.embedding, tokens)
        for index, layer in enumerate(self.layers):
            x = layer(x, places.around(state.history.layer(index)))
        return self.norm(x)

    def _tag(self, tag: int) -> int:
        return tag if self.settings.tags else self.symbols.start

    def _scope(self, inputs: Packed, prefixes: NDArray) -> Scope:
        seen_whole = prefixes if self.settings.has_bidirectional_prefix else None
        return sentence_scope(inputs, inputs, self.settings, causal=True, prefixes=seen_whole)

    def _read(self, inputs: Packed, positions: Tensor, scope: Scope) -> Tensor:
        places = Positions(self.settings, positions, inputs.longest)
        x, scope = self.dropout(places.embed(self.embedding, inputs.tokens)), places.around(scope)
        for layer in self.layers:
            x = layer(x, scope)
        return x
