description: The family in gated.py against the plain Transformer
extends: demo/transformer
model.family: gated.py:Gated
sweep.arms:
  plain: {model.family: transformer}
  even: {model.options.head_start: 0}
  last-layer: {model.options.head_start: 3}
