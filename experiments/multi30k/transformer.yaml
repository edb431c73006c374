description: A small Transformer on Multi30k, English to German
data:
  directions: en-de
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test2016
  vocabulary.size: 4000
model: {family: transformer, layers: 4, width: 128, heads: 4, dropout: 0.15}
optimizer: {name: muon, lr: 6e-3, schedule: linear, warmup: 0.05, hold: 0.3, weight_decay: 0.15}
train: {steps: 2400, batch_tokens: 2000, validate_every: 600, checkpoint_every: 300}
decode.beam: 5
# A model this small runs faster on one worker a core than on one worker with several threads.
resources.cpus: 1
