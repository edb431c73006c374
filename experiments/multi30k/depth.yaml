description: LM4MT on Multi30k by depth
extends: presets/multi30k-short
sweep:
  grid.model.layers: [2, 4, 6, 8]
  seeds: [1, 2]
