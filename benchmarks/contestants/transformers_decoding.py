"""transformers' `generate`, on batches of lines of similar length."""

import json
from itertools import batched
from pathlib import Path

import torch
import transformers

from benchmarks.contestants.meter import TASK, Meter

meter = Meter()
tokenizer = transformers.AutoTokenizer.from_pretrained(TASK["model"])
model = transformers.AutoModelForSeq2SeqLM.from_pretrained(
    TASK["model"], dtype=getattr(torch, TASK["precision"])
)
model.to(TASK["device"])
lines = json.loads(Path(TASK["lines"]).read_text())
while True:
    for batch in batched(sorted(lines, key=len), TASK["batch"]):
        inputs = tokenizer(list(batch), padding=True, return_tensors="pt").to(model.device)
        ids = model.generate(
            **inputs, num_beams=4, min_new_tokens=TASK["forced"], max_new_tokens=TASK["forced"]
        )
        tokenizer.batch_decode(ids.tolist(), skip_special_tokens=True)
    meter.count(len(lines))
