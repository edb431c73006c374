# For studies that train several models, and so need each to learn quickly.
extends: multi30k/transformer
model: {layers: 3, positions: rotary, activation: relu, dropout: 0.1}
optimizer.lr: 8e-3
decode.beam: 4
