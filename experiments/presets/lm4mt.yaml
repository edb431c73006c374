# Nineteen layers match the baseline's size.
model: {family: lm4mt, layers: 19, norm: pre, activation: gelu}
