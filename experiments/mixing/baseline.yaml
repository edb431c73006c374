description: opus-mt-de-en fine-tuned without mixing, as published
start_from: Helsinki-NLP/opus-mt-de-en
model: {layers: 6, width: 512, feed_forward: 2048, heads: 8, norm: post, activation: swish, tags: false, marian: true}
data:
  directions: de-en
  train: {corpus: wmt16/train, limit: 1M}
  valid: wmt15/test
  test: wmt16/test
  max_length: 128
  vocabulary.added: null
  clean: {length_ratio: null, copies: false, duplicates: false}
# Where the authors are silent, these are the defaults of the trainer that they used.
loss.label_smoothing: 0
optimizer: {name: adamw, lr: 2e-5, weight_decay: 0.01, schedule: linear, warmup: 0, betas: [0.9, 0.999], eps: 1e-8}
# One epoch of 1M pairs in batches of 128, taking a sentence as 30 tokens.
train: {steps: 7813, batch_tokens: 3840, average: 1}
decode: {beam: 4, length_ratio: 3}
