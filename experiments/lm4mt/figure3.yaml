description: Validation perplexity by source-side loss (the runs of table3)
extends: lm4mt/table3
