# LM4MT's base training. The paper gives no rate for it; this is the Transformer's (Vaswani et al. 2017).
model: {width: 512, heads: 8, tied: false}
optimizer: {name: adamw, lr: 7e-4, schedule: inverse_sqrt, warmup: 4k, final_lr: 0, clip_norm: 0}
loss: {alpha: 0.1, beta: 37.5k}
train: {steps: 150k, batch_tokens: 32k, validate_every: 2500, checkpoint_every: 1000, average: 5, log_every: 100}
