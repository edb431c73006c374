description: The smallest useful experiment, for tests
data:
  directions: en-de
  train: {corpus: synthetic/train, limit: 1000}
  valid: {corpus: synthetic/valid, limit: 8}
  test: {corpus: synthetic/test, limit: 8}
  vocabulary.size: 1000
model: {layers: 2, width: 32, heads: 2, dropout: 0}
optimizer: {name: muon, lr: 1e-2, schedule: linear, warmup: 0.1, hold: 0.5}
train: {steps: 12, batch_tokens: 200, validate_every: 4, checkpoint_every: 4, log_every: 2}
decode.beam: 2
resources.gpus: 0
