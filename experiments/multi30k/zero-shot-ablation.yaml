description: What helps zero-shot German-French on Multi30k, one setting at a time, on validation data
extends: [multi30k/transformer, presets/multi30k-halves]
data:
  valid: {corpus: multi30k/val, directions: [en-de, de-fr, fr-de]}
  test: null
  denoising.share: 0.25
model: {layers: 3, dropout: 0.1}
train: {steps: 1000, validate_every: 1000, checkpoint_every: 500}
decode: {beam: 4, restrict: true}
sweep.arms:
  denoising: {}
  denoising-twin: {data.denoising.share: 0, loss: {consistency: 2, twin: denoising}}
  translation-twin: {data.denoising.share: 0, loss: {consistency: 2, twin: translation}}
  rotary: {model.positions: rotary}
  ema: {train.ema: 0.99}
  r-drop: {loss.consistency: 2}
  lm4mt: {model: {family: lm4mt, layers: 6}, loss.beta: 0.75}
  lm4mt-restart: {model: {family: lm4mt, layers: 6, target_positions: restart}, loss.beta: 0.75}
  lm4mt-prefix: {model: {family: lm4mt, layers: 6, target_positions: restart, prefix: bidirectional}}
  no-denoising: {data.denoising.share: 0}
