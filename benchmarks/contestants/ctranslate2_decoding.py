"""CTranslate2, with a batch on each core. It sorts lines by length itself."""

import json
import os
from pathlib import Path

import ctranslate2
import sentencepiece

from benchmarks.contestants.meter import TASK, Meter

meter = Meter()
threads = {"inter_threads": len(os.sched_getaffinity(0)), "intra_threads": 1}
translator = ctranslate2.Translator(TASK["model"], compute_type=TASK["precision"], **threads)
splitter = sentencepiece.SentencePieceProcessor(TASK["splitter"])
forced = {f"{bound}_decoding_length": TASK["forced"] for bound in ("min", "max") if "forced" in TASK}
lines = json.loads(Path(TASK["lines"]).read_text())
while True:
    encoded = splitter.encode([TASK.get("prompt", "") + line for line in lines], out_type=str)
    sources = [TASK.get("tag", []) + pieces + TASK.get("end", []) for pieces in encoded]
    results = translator.translate_batch(sources, beam_size=4, max_batch_size=TASK["batch"], **forced)
    meter.count(len(lines), output=splitter.decode([result.hypotheses[0] for result in results]))
