# A pivot model learns its two legs only.
data:
  directions: [de-en, en-fr]
  test: [wmt14/test, {corpus: wmt20/test, directions: de-fr}]
