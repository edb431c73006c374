description: Zero-shot on-target rates, and BLEU where all are on target (the runs of table7)
extends: lm4mt/table7
