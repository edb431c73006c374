description: LM4MT on the synthetic corpus, by α, β and depth
extends: transformer.yaml
model: {family: lm4mt, layers: 3}
sweep.grid:
  model.layers: [2, 4]
  loss.alpha: [0.1, 0.9]
  loss.beta: [0.25, 0.75]
