description: Layer mixing on the synthetic corpus, fine-tuned from the tiny Transformer
extends: transformer.yaml
model.family: mixing
optimizer.lr: 4e-3
train.steps: 100
sweep:
  pretrain: {model.family: transformer, optimizer.lr: 1e-2, train.steps: 400}
  grid:
    model.mixing.init: [original, gca, uniform, random]
