description: A tiny Transformer on the synthetic corpus; German-French is zero-shot
data:
  train:
    - {corpus: synthetic/train, directions: [en-de, de-en], lines: odd}
    - {corpus: synthetic/train, directions: [en-fr, fr-en], lines: even}
  valid: {corpus: synthetic/valid, directions: [en-de, en-fr]}
  test: {corpus: synthetic/test, directions: [en-de, de-fr, fr-de]}
  vocabulary: {size: 1000}
model: {family: transformer, layers: 2, width: 64, heads: 2, dropout: 0}
optimizer: {name: muon, lr: 1e-2, schedule: linear, warmup: 0.1, hold: 0.5}
train: {steps: 400, batch_tokens: 800, validate_every: 200}
decode: {beam: 2}
resources: {gpus: 0}
