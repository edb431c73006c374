"""transformers and peft in a bare loop, on batches of sentences of similar length."""

import peft
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from benchmarks.contestants.meter import TASK, Meter, read_ids
from benchmarks.contestants.transformers_parts import in_turns, sorted_batches

IGNORED = -100


def padded(rows: list[list[int]], filler: int) -> torch.Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], True, filler).to(device)


meter = Meter()
settings, device, dtype = TASK["settings"], TASK["device"], getattr(torch, TASK["dtype"])
is_decoder, rank = settings["model"]["family"] == "lm4mt", settings["train"]["lora"]["rank"]
kind = transformers.AutoModelForCausalLM if is_decoder else transformers.AutoModelForSeq2SeqLM
model = (
    kind.from_pretrained(settings["start_from"], dtype=dtype if rank else torch.float32).to(device).train()
)
if rank:
    model = peft.get_peft_model(
        model, peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    )
learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
optimizer = torch.optim.AdamW(learning, settings["optimizer"]["lr"] / 10, fused=True)
pairs = list(zip(read_ids("prompts"), read_ids("targets"), strict=True))
for batch in in_turns(sorted_batches(pairs, settings["train"]["batch_tokens"]), TASK):
    inputs = [source + target + [TASK["end"]] if is_decoder else source for source, target in batch]
    labels = [[IGNORED] * len(source) * is_decoder + target + [TASK["end"]] for source, target in batch]
    mask = padded([[1] * len(row) for row in inputs], 0)
    with torch.autocast(device, torch.bfloat16, enabled=dtype == torch.bfloat16):
        loss = model(
            padded(inputs, 0), attention_mask=mask, labels=padded(labels, IGNORED), use_cache=False
        ).loss
    loss.backward()
    del loss
    torch.nn.utils.clip_grad_norm_(learning, settings["optimizer"]["clip_norm"], foreach=True)
    optimizer.step()
    optimizer.zero_grad()
    meter.count(sum(len(target) + 1 for _, target in batch))
