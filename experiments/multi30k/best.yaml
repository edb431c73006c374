description: Our best model on Multi30k, English to German, in about an hour on two cores
extends: multi30k/transformer
model: {positions: rotary, dropout: 0.25}
loss.consistency: 3
optimizer: {lr: 8e-3, weight_decay: 0.1}
train: {steps: 7000, batch_tokens: 4000, ema: 0.998, validate_every: 1000, checkpoint_every: 250}
decode.length_penalty: 1.5
