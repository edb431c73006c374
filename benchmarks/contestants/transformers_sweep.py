"""transformers' Trainer under Ray Tune, with reused actors. Each trial ends with BLEU and a saved model."""

import json
import os
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import ray
from ray import tune


def trial(config: dict[str, Any], task: dict[str, Any]) -> None:
    import sacrebleu
    import sentencepiece
    import torch
    from transformers import Trainer, TrainingArguments

    from benchmarks.contestants import transformers_parts as parts

    def read(name: str) -> list[list[int]]:
        return [list(map(int, line.split())) for line in Path(task["corpus"], name).read_text().splitlines()]

    settings = task["settings"]
    settings["model"] |= {"dropout": config["model.dropout"], "layers": config["model.layers"]}
    pairs = list(zip(read("train.source"), read("train.target"), strict=True))
    batches = list(
        islice(
            cycle(parts.sorted_batches(pairs, settings["train"]["batch_tokens"])), settings["train"]["steps"]
        )
    )
    model = parts.build(task)
    arguments = TrainingArguments(
        tempfile.mkdtemp(dir=task["corpus"]),
        use_cpu=True,
        bf16=task["dtype"] == "bfloat16",
        num_train_epochs=1,
        per_device_train_batch_size=1,  # of batches that are sorted already
        learning_rate=config["optimizer.lr"],
        warmup_steps=len(batches) // 10,
        label_smoothing_factor=settings["loss"]["label_smoothing"],
        optim="adamw_torch_fused",
        report_to="none",
        disable_tqdm=True,
        remove_unused_columns=False,
    )
    Trainer(model, arguments, lambda one: parts.tensors(one[0]), batches).train()
    sources, found = read("valid.source"), dict[int, list[int]]()
    order = sorted(range(len(sources)), key=lambda line: len(sources[line]))
    for start in range(0, len(order), 100):
        lines = order[start : start + 100]
        inputs = parts.padded([[*sources[line], parts.END] for line in lines])
        with torch.inference_mode():
            output = model.eval().generate(
                inputs,
                attention_mask=inputs != parts.PAD,
                num_beams=4,
                use_cache=True,
                max_new_tokens=settings["decode"]["length_extra"],
            )
        found |= zip(lines, output.tolist(), strict=True)
    pieces = sentencepiece.SentencePieceProcessor(f"{task['prepared']}/vocabulary.model")
    texts = pieces.decode([[token for token in found[line] if token != parts.PAD] for line in sorted(found)])
    references = json.loads(Path(task["corpus"], "references.json").read_text())
    tune.report({"bleu": sacrebleu.corpus_bleu(texts, [references]).score})


if __name__ == "__main__":
    task = json.loads(sys.argv[1])
    ray.init("local", num_cpus=os.cpu_count(), include_dashboard=False)
    results = tune.Tuner(
        lambda config: trial(config, task),
        param_space={key: tune.grid_search(values) for key, values in task["grid"].items()},
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(storage_path=tempfile.mkdtemp(dir=task["corpus"]), verbose=0),
    ).fit()
    if results.errors:
        raise results.errors[0]
    print(results.get_dataframe()[["bleu", *(f"config/{key}" for key in task["grid"])]])
