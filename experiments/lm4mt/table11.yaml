description: Off-target examples side by side (the runs of table7)
extends: lm4mt/table7
