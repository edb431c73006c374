description: Four seeds of multi30k/quick alone, together, and together with MBR
extends: multi30k/quick
needs:
  model: {}  # it takes each trial's seed
  first: {seed: 1}
  second: {seed: 2}
  third: {seed: 3}
  fourth: {seed: 4}
sweep:
  arms:
    alone: {using: needs/model}
    together: {using: &all needs/first+needs/second+needs/third+needs/fourth}
    mbr: {using: *all, decode.mbr: 16}
  seeds: [1, 2, 3, 4]
