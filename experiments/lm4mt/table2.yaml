description: LM4MT with 6, 12, 18 and 19 layers, without the source-side loss
extends: lm4mt/base
loss.source: none
sweep.arms:
  transformer: {extends: presets/transformer}
  lm4mt-6: {model.layers: 6}
  lm4mt-12: {model.layers: 12}
  lm4mt-18: {model.layers: 18}
  lm4mt-19: {}
