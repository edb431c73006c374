description: Layer mixing on t5-small by initialisation, against plain fine-tuning
extends: pretrained/t5
model.family: mixing
data.valid: {corpus: multi30k/val, limit: 100}
# A mixing matrix reads all six layers, so the same rate would move its output six times as far.
optimizer: {lr: 5e-4, mixing_lr: 1e-4}
train: {steps: 60, batch_tokens: 400}
decode: {beam: 1, length_ratio: 2}
sweep:
  arms:
    no-mixing: {model.family: transformer}
    original: {model.mixing.init: original}
    gca: {model.mixing.init: gca}
    uniform: {model.mixing.init: uniform}
  seeds: [1, 2]
