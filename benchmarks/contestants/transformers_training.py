"""transformers in a bare loop, which is faster than its Trainer."""

import torch

from benchmarks.contestants import transformers_parts as parts
from benchmarks.contestants.meter import TASK, Meter, read_ids

meter = Meter()
settings, device = TASK["settings"], TASK["device"]
model = parts.build(TASK).to(device).train()
forward = torch.compile(model, dynamic=True) if TASK.get("compile") else model
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
pairs = list(zip(read_ids("train.source"), read_ids("train.target"), strict=True))
for batch in parts.in_turns(parts.sorted_batches(pairs, settings["train"]["batch_tokens"]), TASK):
    inputs = parts.tensors(batch, decoder_only=settings["model"]["family"] == "lm4mt")
    inputs = {name: tensor.to(device, non_blocking=True) for name, tensor in inputs.items()}
    labels = inputs.pop("labels")
    with torch.autocast(device, torch.bfloat16, enabled=TASK["dtype"] == "bfloat16"):
        logits = forward(**inputs, use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), labels.flatten(), label_smoothing=settings["loss"]["label_smoothing"]
        )
    loss.backward()
    del logits, loss
    torch.nn.utils.clip_grad_norm_(model.parameters(), settings["optimizer"]["clip_norm"], foreach=True)
    optimizer.step()
    optimizer.zero_grad()
    meter.count(sum(len(target) + 1 for _, target in batch))
