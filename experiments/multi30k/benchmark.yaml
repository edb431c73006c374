description: The small Transformer that benchmarks/ times beside other toolkits
data:
  directions: en-de
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test2016
  vocabulary.size: 8000
model: {family: transformer, layers: 3, width: 256, feed_forward: 1024, heads: 4, activation: relu, dropout: 0.1}
loss.label_smoothing: 0.1
optimizer: {name: adamw, lr: 2e-3, schedule: linear, warmup: 0.1, hold: 0.5}
train: {steps: 1000, batch_tokens: 2000, validate_every: 500, checkpoint_every: 500}
