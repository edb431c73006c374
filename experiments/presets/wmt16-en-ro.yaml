data: {directions: en-ro, train: wmt16/train, valid: wmt16/dev, test: wmt16/test, vocabulary.size: 40k}
model.dropout: 0.3
optimizer.weight_decay: 1e-4
