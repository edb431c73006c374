description: t5-small fine-tuned on Multi30k, English to German
start_from: google-t5/t5-small
data:
  directions: en-de
  train: multi30k/train
  valid: {corpus: multi30k/val, limit: 500}
  test: multi30k/test2016
# It sees each pair once at most, so there is nothing to regularise.
model.dropout: 0
optimizer: {lr: 1e-3, schedule: linear, warmup: 0.05, hold: 0.3}
train: {steps: 500, batch_tokens: 1000, validate_every: 500, checkpoint_every: 100, log_every: 10}
