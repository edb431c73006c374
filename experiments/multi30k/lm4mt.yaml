description: A small LM4MT on Multi30k, English to German
extends: multi30k/transformer
model: {family: lm4mt, layers: 6, dropout: 0.1}
loss: {alpha: 0.1, beta: 0.25}
