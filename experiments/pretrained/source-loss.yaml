description: No, constant and decaying source-side loss on SmolLM2-135M, with LoRA
extends: pretrained/lm4mt
data:
  valid: {corpus: multi30k/val, limit: 50}
  test: {corpus: multi30k/test2016, limit: 300}
  # Too short a run to learn new pieces or a new prompt.
  prompt: "{source_language}: {source}\n{target_language}:"
  vocabulary.added: 0
optimizer.lr: 1e-3
train: {steps: 36, lora.rank: 16}
decode: {beam: 1, length_ratio: 3}
sweep:
  grid.loss.source: [none, constant, decaying]
  seeds: [1, 2]
