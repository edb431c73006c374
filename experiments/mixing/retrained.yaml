description: opus-mt-de-en's shape with mixing, retrained from N(0, 1) weights, as published
extends: mixing/original
train.reinitialise: unit_normal
