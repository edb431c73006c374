description: Zero-shot German-French on Multi30k from one model and a consistency loss
extends: [multi30k/transformer, presets/multi30k-halves]
data:
  valid: {corpus: multi30k/val, directions: [de-fr, fr-de]}
  test: {corpus: multi30k/test2016, directions: [en-de, de-en, en-fr, fr-en, de-fr, fr-de]}
model: {layers: 3, dropout: 0.1}
loss: {consistency: 2, twin: translation}
train: {steps: 4000, validate_every: 1000, checkpoint_every: 250}
decode.beam: 4
evaluate.pivot: en
