description: A Multi30k student with one decoder layer, trained on its teacher's translations
extends: presets/multi30k-small
model.layers: 4
decode.beam: 5
train: {steps: 1700, validate_every: 1700}
needs:
  teacher: {train.steps: 1000}
  taught: {translate: multi30k/train, using: needs/teacher}
sweep.arms:
  teacher: {using: needs/teacher}
  distilled: {model: {decoder_layers: 1, dropout: 0}, decode.beam: 1, data.train: needs/taught}
  plain: {model.decoder_layers: 1, decode.beam: 1}
