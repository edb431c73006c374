"""Run in unbabel-comet's own environment: saves estimators on xlm-roberta-base, and what it makes of them."""

import json
import sys
from pathlib import Path

import pytorch_lightning as lightning
import torch
import yaml
from comet import load_from_checkpoint
from comet.models import ReferencelessRegression, RegressionMetric

KINDS = {
    # The settings of wmt22-comet-da, whose description overrules its checkpoint.
    "like-wmt22": (
        RegressionMetric,
        {"layer_norm": False, "layer_transformation": "sparsemax"},
        "sparsemax_patch",
    ),
    "without-reference": (
        ReferencelessRegression,
        {"layer_norm": True, "layer_transformation": "sparsemax", "final_activation": "Sigmoid"},
        "sparsemax",
    ),
}

folder = Path(sys.argv[1])
samples = json.loads((folder / "samples.json").read_text())
for name, (kind, settings, described) in KINDS.items():
    torch.manual_seed(0)
    model = kind(pretrained_model="FacebookAI/xlm-roberta-base", hidden_sizes=[384, 128], **settings)
    with torch.no_grad():  # so that every layer matters, and the scores differ widely
        for weight in model.layerwise_attention.parameters():
            weight += 0.4 * torch.randn(1)
        for weight in model.estimator.parameters():
            weight *= 4
    trainer = lightning.Trainer(logger=False, enable_checkpointing=False, accelerator="cpu")
    trainer.strategy.connect(model)
    trainer.save_checkpoint(checkpoint := folder / name / "checkpoints/model.ckpt")
    (folder / name / "hparams.yaml").write_text(
        yaml.dump(dict(model.hparams) | {"layer_transformation": described})
    )
    found = load_from_checkpoint(checkpoint).predict(samples, batch_size=8, gpus=0, progress_bar=False)
    (folder / f"{name}.json").write_text(json.dumps(found.scores))
