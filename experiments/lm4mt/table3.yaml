description: No, constant and decaying source-side loss, by the test sentences' original language
extends: lm4mt/base
sweep.arms:
  transformer: {extends: presets/transformer}
  lm4mt-none: {loss.source: none}
  lm4mt-constant: {loss.source: constant}
  lm4mt-decaying: {}
