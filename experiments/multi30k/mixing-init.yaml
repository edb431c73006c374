description: Layer mixing on Multi30k by initialisation, fine-tuned from one Transformer
extends: multi30k/transformer
model.family: mixing
optimizer.lr: 2e-3
train: {steps: 200, validate_every: 200}
sweep:
  pretrain: {model.family: transformer, optimizer.lr: 6e-3, train: {steps: 800, validate_every: 800}}
  arms:
    no-mixing: {model.family: transformer}
    original: {model.mixing.init: original}
    gca: {model.mixing.init: gca}
    gpa: {model.mixing.init: gpa}
    fga: {model.mixing.init: fga}
    uniform: {model.mixing.init: uniform}
    random: {model.mixing.init: random}
  seeds: [1, 2]
