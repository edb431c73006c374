data: {directions: en-de, train: wmt14/train, valid: wmt13/test, test: wmt14/test, vocabulary.size: 32k}
# The hub's copy of Common Crawl has English on the foreign side.
data.clean.wrong_language: true
