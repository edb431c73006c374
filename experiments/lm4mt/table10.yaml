description: Share of zero-shot outputs in each language (the runs of table7)
extends: lm4mt/table7
