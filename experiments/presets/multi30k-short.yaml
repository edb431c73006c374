# A quarter of the full run, so that a sweep takes minutes on two cores.
extends: multi30k/lm4mt
train: {steps: 600, validate_every: 300}
