description: Language tags on and off, without the source-side loss
extends: lm4mt/base
loss.source: none
sweep.arms:
  transformer: {extends: presets/transformer}
  lm4mt-without-tags: {model.tags: false}
  lm4mt-with-tags: {}
