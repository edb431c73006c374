# The paper gives no size for this vocabulary; 40k is that of its larger pair.
extends: presets/wmt14-en-fr
data:
  directions: [de-en, en-fr, fr-en, en-de]
  upsample: true
  test: [wmt14/test, {corpus: wmt20/test, directions: [de-fr, fr-de]}]
