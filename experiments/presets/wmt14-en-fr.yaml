extends: presets/wmt14-en-de
data: {directions: en-fr, vocabulary.size: 40k}
