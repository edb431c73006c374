description: German-French on Multi30k without one real pair, from translations of each half's English
extends: [presets/multi30k-small, presets/multi30k-halves]
start_from: needs/base
data:
  train:
    - {corpus: multi30k/train, directions: [en-de, de-en], lines: odd}
    - {corpus: multi30k/train, directions: [en-fr, fr-en], lines: even}
    - {corpus: needs/french, directions: [de-fr, fr-de], weight: 0.5}
    - {corpus: needs/german, directions: [de-fr, fr-de], weight: 0.5}
  valid: {corpus: multi30k/val, directions: &all [en-de, de-en, en-fr, fr-en, de-fr, fr-de]}
  test: {corpus: multi30k/test2016, directions: *all}
needs:
  base: {data: {valid: multi30k/val, test: multi30k/test2016}, train.steps: 1100}
  french: {translate: {corpus: multi30k/train, lines: odd}, using: needs/base, direction: en-fr, keep: de}
  german: {translate: {corpus: multi30k/train, lines: even}, using: needs/base, direction: en-de, keep: fr}
model.dropout: 0.05
train: {steps: 1200, validate_every: 1200}
evaluate.pivot: en
