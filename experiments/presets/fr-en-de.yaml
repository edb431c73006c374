data:
  directions: [fr-en, en-de]
  test: [wmt14/test, {corpus: wmt20/test, directions: fr-de}]
