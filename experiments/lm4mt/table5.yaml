description: Both families with 30% and 50% of the source words missing
extends: lm4mt/base
evaluate.missing_words: [0.3, 0.5]
sweep:
  arms:
    transformer: {extends: presets/transformer}
    lm4mt: {}
  grid:
    data.directions: [en-de, de-en]
