description: LM4MT on Multi30k by α and β
extends: presets/multi30k-short
sweep.grid:
  loss.alpha: [0.1, 0.5, 0.9]
  loss.beta: [0.25, 0.75]
