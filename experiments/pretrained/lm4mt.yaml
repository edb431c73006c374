description: SmolLM2-135M fine-tuned on Multi30k, English to German
start_from: HuggingFaceTB/SmolLM2-135M-Instruct
model.family: lm4mt
data:
  directions: en-de
  train: multi30k/train
  valid: {corpus: multi30k/val, limit: 200}
  test: multi30k/test2016
  # A shorter prompt than its chat template, and German in 19 tokens a line instead of 27.
  prompt: "{source}\n{target_language}:"
  vocabulary.added: 300
loss.label_smoothing: 0
optimizer: {lr: 6e-4, schedule: linear, warmup: 0.05, hold: 0.3}
train: {steps: 400, batch_tokens: 360, validate_every: 600, checkpoint_every: 100, log_every: 10}
