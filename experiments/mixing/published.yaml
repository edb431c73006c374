description: The layer-mixing paper's four experiments, with their unequal budgets
extends: mixing/baseline
sweep.arms:
  baseline: {}
  original: {extends: mixing/original}
  gca: {extends: mixing/gca}
  retrained: {extends: mixing/retrained}
