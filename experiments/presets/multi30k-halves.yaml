# All languages translate the same lines. Disjoint halves keep German and French from meeting through English.
data:
  train:
    - {corpus: multi30k/train, directions: [en-de, de-en], lines: odd}
    - {corpus: multi30k/train, directions: [en-fr, fr-en], lines: even}
  directions: [en-de, de-en, en-fr, fr-en]
