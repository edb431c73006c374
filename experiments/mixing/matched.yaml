description: The same experiments on one budget, with a sound retrained arm and Liu et al.'s GCA
extends: mixing/baseline
sweep:
  arms:
    baseline: {}
    original: {model.family: mixing}
    gca: {model: {family: mixing, mixing.init: gca}}
    gca-plus-last: {model: {family: mixing, mixing: {init: gca, add_last_layer: true}}}
    retrained: {model.family: mixing, train.reinitialise: unit_normal}
    # A rate for fine-tuning would leave a new model untrained.
    retrained-sound: {model.family: mixing, train.reinitialise: standard, optimizer: {lr: 5e-4, warmup: 0.2}}
  seeds: [1, 2, 3]
