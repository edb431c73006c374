description: Multilingual and zero-shot BLEU of both families, base and big
extends: [lm4mt/base, presets/wmt14-multilingual]
sweep.arms:
  transformer-base: {extends: presets/transformer}
  lm4mt-base: {}
  transformer-big: {extends: [presets/big, presets/transformer]}
  lm4mt-big: {extends: presets/big}
