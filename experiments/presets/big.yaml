# LM4MT's big training.
extends: presets/base
model: {width: 1024, heads: 16}
optimizer: {lr: 1e-3, schedule: cosine, warmup: 10k, final_lr: 1e-7}
loss.beta: 22.5k
train: {steps: 30k, batch_tokens: 460k, validate_every: 500, checkpoint_every: 500}
