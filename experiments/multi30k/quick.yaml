description: The shortest way that we know to 33 validation BLEU on Multi30k, English to German
extends: multi30k/transformer
model: {layers: 3, positions: rotary, activation: relu, dropout: 0}
optimizer: {lr: 8e-3, weight_decay: 0.1}
train: {steps: 460, validate_every: 460, checkpoint_every: 460}
decode.beam: 4
resources.cpus: null
