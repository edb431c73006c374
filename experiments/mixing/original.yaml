description: opus-mt-de-en fine-tuned with mixing from the original connections, as published
extends: mixing/baseline
model: {family: mixing, mixing.init: original}
# Batches of 16: eight times the baseline's updates.
train: {steps: 62.5k, batch_tokens: 480, validate_every: 8k, checkpoint_every: 8k}
