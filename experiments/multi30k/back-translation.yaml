description: Back-translation on 5,000 Multi30k pairs, with the other lines' German as monolingual text
extends: presets/multi30k-small
data:
  train: &real {corpus: multi30k/train, limit: 5000, weight: 2}
  vocabulary.size: 2000
model.dropout: 0.05
train: {steps: 1400, validate_every: 350}
needs:
  reverse: {data.directions: de-en, model.dropout: 0.25, train.steps: 700}
  beam: {translate: &german {corpus: multi30k/train, skip: 5000}, using: needs/reverse}
  sampled: {translate: *german, using: needs/reverse, sample: true}
sweep.arms:
  none: {model.dropout: 0.3}
  beam: {data.train: [*real, needs/beam]}
  sampled: {data.train: [*real, needs/sampled]}
  tagged: {data.train: [*real, {corpus: needs/beam, tag: synthetic}]}
