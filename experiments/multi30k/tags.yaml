description: LM4MT on Multi30k with and without language tags
extends: presets/multi30k-short
loss.source: none
sweep:
  grid.model.tags: [false, true]
  seeds: [1, 2]
