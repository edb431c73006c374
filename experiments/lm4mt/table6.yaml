description: German-French through English, and each leg
extends: [lm4mt/base, presets/wmt14-multilingual]
evaluate.pivot: en
sweep.arms:
  transformer-base-de-fr: {extends: [presets/de-en-fr, presets/transformer]}
  lm4mt-base-de-fr: {extends: [presets/de-en-fr]}
  transformer-big-de-fr: {extends: [presets/de-en-fr, presets/big, presets/transformer]}
  lm4mt-big-de-fr: {extends: [presets/de-en-fr, presets/big]}
  transformer-base-fr-de: {extends: [presets/fr-en-de, presets/transformer]}
  lm4mt-base-fr-de: {extends: [presets/fr-en-de]}
  transformer-big-fr-de: {extends: [presets/fr-en-de, presets/big, presets/transformer]}
  lm4mt-big-fr-de: {extends: [presets/fr-en-de, presets/big]}
