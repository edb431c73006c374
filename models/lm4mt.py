"""LM4MT: one causal decoder reads `<src> x <tgt> y </s>` (Wang et al. 2021, section 3.2).

The `<tgt>` tag ends the source, so predicting it counts towards the source-side loss. Without tags, the
start symbol stands in both places. A pretrained model has the words of its prompt there, and only the first
token after the source is predicted. Two variants go beyond the paper: positions that restart at `<tgt>`, and
a source whose tokens all see each other, which leaves nothing of it to predict.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from models.cache import Cache, DecoderState, RecordingScope
from models.family import Batch, Example, StagedFamily
from models.layers import Layer, Positions, Scope, final_norm
from models.packing import Packed, concatenate
from models.settings import ModelSettings, Prompt, Symbols


class LM4MT(StagedFamily):
    replayable = True

    def __init__(self, settings: ModelSettings, symbols: Symbols) -> None:
        super().__init__(settings, symbols)
        self.layers = nn.ModuleList(Layer(settings) for _ in range(settings.layers))
        self.norm = final_norm(settings)

    def pack(self, examples: Sequence[Example]) -> Batch:
        texts = [[*self._prompt(e).around(e.source), *e.target, self.symbols.end] for e in examples]
        inputs = Packed([text[:-1] for text in texts], self.device)
        prefixes = inputs.lengths - [1 + len(example.target) for example in examples]
        place, sentence = inputs.position_of_token, inputs.sentence_of_token
        is_target = place >= prefixes[sentence]
        positions = inputs.positions
        if self.settings.target_positions == "restart":
            positions = inputs.per_token(place - prefixes[sentence] * is_target)
        starts, sizes = np.array([(len(self._prompt(e).before), len(e.source)) for e in examples]).T
        is_source = (starts[sentence] <= place + 1) & (place < (starts + sizes)[sentence])
        return Batch(
            (inputs, positions, self._seen_whole(prefixes)),
            labels=inputs.per_token(concatenate([text[1:] for text in texts])),
            target_positions=inputs.to_device(np.flatnonzero(is_target)),
            source_positions=inputs.to_device(np.flatnonzero(is_source & (self.settings.prefix == "causal"))),
        )

    def hidden_states(self, inputs: Packed, positions: Tensor, seen_whole: NDArray | None) -> Tensor:
        return self.norm(self._read(inputs, positions, self._scope(inputs, seen_whole)))

    def _read(self, inputs: Packed, positions: Tensor, scope: Scope) -> Tensor:
        places = Positions(self.settings, positions, inputs.longest)
        x, scope = self.dropout(places.embed(self.embedding, inputs.tokens)), places.around(scope)
        for layer in self.layers:
            x = layer(x, scope)
        return x

    def start(self, examples: Sequence[Example]) -> tuple[Tensor, DecoderState]:
        texts = [self._prompt(example).around(example.source) for example in examples]
        prefix = Packed([text[:-1] for text in texts], self.device)
        scope = RecordingScope(self._scope(prefix, self._seen_whole(prefix.lengths)))
        self._read(prefix, prefix.positions, scope)
        history = Cache.of_prefix(scope.key_values, prefix)
        tokens = prefix.to_device(np.array([text[-1:] for text in texts]))
        read = prefix.lengths * (self.settings.target_positions == "continue")
        return tokens, DecoderState(history, None, prefix.to_device(read - 1), prefix.longest)

    def step(self, tokens: Tensor, state: DecoderState) -> Tensor:
        places = Positions(self.settings, state.positions[:, None], state.longest)
        x = places.embed(self.embedding, tokens)
        for index, layer in enumerate(self.layers):
            x = layer(x, places.around(state.history.layer(index)))
        return self.norm(x)

    def _prompt(self, example: Example) -> Prompt:
        if self.symbols.prompt:
            return self.symbols.prompt(example.source_tag, example.target_tag)
        tags = example[:2] if self.settings.tags else (self.symbols.start,) * 2
        return Prompt(tags[:1], tags[1:])

    def _seen_whole(self, prefixes: NDArray) -> NDArray | None:
        return prefixes if self.settings.has_bidirectional_prefix else None

    def _scope(self, inputs: Packed, seen_whole: NDArray | None) -> Scope:
        return self.sentence_scope(inputs, inputs, self.settings, causal=True, prefixes=seen_whole)
