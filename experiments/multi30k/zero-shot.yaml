description: Zero-shot and pivot German-French on Multi30k, by family and source-side loss
extends: [multi30k/lm4mt, presets/multi30k-halves]
data:
  valid: {corpus: multi30k/val, directions: [en-de, fr-en]}
  test: {corpus: multi30k/test2016, directions: [en-de, de-en, en-fr, fr-en, de-fr, fr-de]}
evaluate: {pivot: en, missing_words: [0.3, 0.5]}
train: {steps: 1200, validate_every: 600}
decode.beam: 4
sweep:
  arms:
    transformer: {model: {family: transformer, layers: 3}}
    lm4mt-none: {loss.source: none}
    lm4mt-constant: {loss.source: constant}
    lm4mt-decaying: {loss: {source: decaying, beta: 0.75}}
  seeds: [1, 2]
