"""Eole's own trainer and data pipeline, on text that is already split into pieces."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from eole.bin.run.train import train
from eole.config.run import TrainConfig
from eole.trainer import Trainer

from benchmarks.contestants.meter import TASK, Meter, read_ids

POSITIONS = {"sinusoidal": "SinusoidalInterleaved", "rotary": "Rotary"}
SPECIALS = 4  # Eole puts its own symbols first
settings, shape = TASK["settings"], TASK["settings"]["model"]
decoder_only = shape["family"] == "lm4mt"
sources, targets = read_ids("train.source"), read_ids("train.target")
folder = Path(tempfile.mkdtemp(dir=TASK["corpus"]))


def config() -> TrainConfig:
    (folder / "vocabulary").write_text("".join(f"{i}\t1\n" for i in range(SPECIALS, TASK["vocabulary"])))
    paths = {"path_src": f"{TASK['corpus']}/train.source", "path_tgt": f"{TASK['corpus']}/train.target"}
    pairs = list(zip(sources, targets, strict=True))
    counted = sum(max(len(source), len(target) + 2) for source, target in pairs)
    if decoder_only:  # piece 4 marks the start of the target
        lines = (" ".join(map(str, [*source, SPECIALS, *target])) for source, target in pairs)
        (folder / "text").write_text("\n".join(lines) + "\n")
        paths = {"path_src": str(folder / "text")}
        counted = sum(len(source) + len(target) + 3 for source, target in pairs)
    # Eole's batch size counts the longer side, so it is scaled to give our number of target tokens.
    batch_size = round(settings["train"]["batch_tokens"] * counted / sum(len(t) + 1 for t in targets))
    return TrainConfig(
        data={"corpus": paths},
        src_vocab=str(folder / "vocabulary"),
        share_vocab=True,
        src_vocab_size=TASK["vocabulary"],
        vocab_size_multiple=1,
        seed=settings["seed"],
        report_every=10**6,
        model={
            "architecture": "transformer_lm" if decoder_only else "transformer",
            "layers": shape["layers"],
            "hidden_size": shape["width"],
            "heads": shape["heads"],
            "transformer_ff": TASK["feed_forward"],
            "mlp_activation_fn": shape["activation"],
            "share_embeddings": not decoder_only,
            "rope_config": {"rotary_interleave": False, "rotary_dim": shape["width"] // shape["heads"]}
            if shape["positions"] == "rotary"
            else None,
            "share_decoder_embeddings": True,
            "embeddings": {
                "word_vec_size": shape["width"],
                "normalize": shape["positions"] == "rotary",  # its sinusoids scale already
                "position_encoding_type": POSITIONS[shape["positions"]],
            },
        },
        training={
            "model_path": str(folder / "model"),
            "save_checkpoint_steps": 0,
            "train_steps": 10**6,
            "compute_dtype": "bf16" if TASK["dtype"] == "bfloat16" else "fp32",
            "self_attn_backend": "pytorch",
            "num_workers": 0,
            "bucket_size": len(pairs),
            "batch_type": "tokens",
            "batch_size": batch_size,
            "batch_size_multiple": 1,
            "normalization": "tokens",
            "dropout": [shape["dropout"]],
            "attention_dropout": [0],
            "label_smoothing": settings["loss"]["label_smoothing"],
            "optim": "adamw",
            "adam_beta2": 0.98,
            "weight_decay": 0,
            "learning_rate": 1e-4,
            "max_grad_norm": settings["optimizer"]["clip_norm"],
            "param_init_method": "xavier_uniform",
        }
        | TASK.get("eole", {}),
    )


def real_target_tokens(trainer: Trainer, batch: dict[str, Any]) -> int:
    real = batch["tgt"] != trainer.train_loss.padding_idx
    if decoder_only:
        return int((real & ((batch["tgt"] == SPECIALS).cumsum(1) > 0)).sum()) - len(real)
    return int(real[:, 1:].sum())


def count_each_update(meter: Meter) -> None:
    update = Trainer._train_step

    def counted(trainer: Trainer, batches: list[dict[str, Any]], *more: Any, step: int) -> None:
        update(trainer, batches, *more, step=step)
        meter.count(sum(real_target_tokens(trainer, batch) for batch in batches))

    Trainer._train_step = counted


def translate() -> list[list[int]]:
    output = folder / "translations"
    options: list[Any] = [
        "--model_path",
        folder / "model",
        "--src",
        f"{TASK['corpus']}/valid.source",
        "--output",
        output,
    ]
    options += [
        "--beam_size",
        "4",
        "--self_attn_backend",
        "pytorch",
        "--compute_dtype",
        "fp32",
        "--max_length",
        "80",
    ]
    subprocess.run([Path(sys.executable).with_name("eole"), "predict", *options], check=True)
    return [
        [int(piece) for piece in line.split() if piece.isdigit()] for line in output.read_text().splitlines()
    ]


if __name__ == "__main__":
    count_each_update(meter := Meter())
    train(config())
    meter.reply(translations=translate())
