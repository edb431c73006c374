description: Zero-shot BLEU by source-side loss
extends: lm4mt/table7
sweep.arms:
  transformer-base: {extends: presets/transformer}
  lm4mt-base-none: {loss.source: none}
  lm4mt-base-constant: {loss.source: constant}
  lm4mt-base: {}
  transformer-big: {extends: [presets/big, presets/transformer]}
  lm4mt-big-constant: {extends: presets/big, loss.source: constant}
  lm4mt-big: {extends: presets/big}
