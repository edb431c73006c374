"""Beam-4 decoding from text to text, against a peer at the same precision on our export of the weights."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from sacrebleu import corpus_bleu

from benchmarks.contest import Bench, Contestant, alternate, print_table
from benchmarks.corpus import public, trained
from models.assembly import build
from models.settings import ModelSettings
from orchestrator.config.data import Corpus
from orchestrator.config.settings import DecodeSettings
from orchestrator.data.held_out import read_evaluation_set
from orchestrator.data.marian_vocabulary import MarianVocabulary
from orchestrator.export.writing import export
from orchestrator.hardware import has_int8
from orchestrator.storage.model_folder import open_model
from orchestrator.storage.stored_model import StoredModel

# With the layout that each reads, and the lines in a batch to try. CTranslate2 gives each core a batch.
PEERS = {"cpu": ("CTranslate2", "ctranslate2", (32, 64)), "cuda": ("transformers", "hf", (256, 1024))}
FORCED_TOKENS, LINES_ON_A_CPU = 24, 128


def run(bench: Bench) -> None:
    test = read_evaluation_set(Corpus(corpus="multi30k/test2016"), "en-de", ("en", "de"))
    task = {"source": "en", "target": "de", "device": "cpu"}
    small = task | {"tag": ["<2de>"], "splitter": "vocabulary.model"}
    title = "Decoding Multi30k test2016 with a trained multi30k/benchmark"
    _contest(bench, title, trained(bench).model, test.sources, small, test.references)
    t5 = task | {"prompt": "translate English to German: ", "end": ["</s>"], "splitter": "spiece.model"}
    lines, *references = (each[:LINES_ON_A_CPU] for each in (test.sources, *test.references))
    title = f"Decoding its first {LINES_ON_A_CPU} lines with t5-small"
    _contest(bench, title, open_model("google-t5/t5-small").folder, lines, t5, references)
    opus_shape(bench, "cpu")


def opus_shape(bench: Bench, device: str) -> None:
    if not (folder := bench.work / "opus-shape").exists():
        torch.manual_seed(0)
        vocabulary = MarianVocabulary.load(public("opus-mt-de-en-tokenizer"))
        settings = ModelSettings(norm="post", activation="swish", tags=False, marian=True)
        (model := build(settings, vocabulary.symbols)).after_update()
        StoredModel(folder, model.settings, DecodeSettings(), ["de-en"], vocabulary).save(
            model.state_dict(), {}
        )
    files = {
        code: str(public(f"wmt/newstest2016-deen-{kind}.{code}.sgm"))
        for kind, code in (("src", "de"), ("ref", "en"))
    }
    lines = read_evaluation_set(Corpus(corpus=files), "de-en", ("de", "en")).sources
    lines = lines[:LINES_ON_A_CPU] if device == "cpu" else lines
    task = {
        "source": "de",
        "target": "en",
        "device": device,
        "splitter": "source.spm",
        "forced": FORCED_TOKENS,
    }
    title = f"Decoding {len(lines):,} news lines to {FORCED_TOKENS} tokens, at opus-mt's shape"
    _contest(bench, title, folder, lines, task)


def _contest(
    bench: Bench,
    title: str,
    model: Path,
    lines: list[str],
    task: dict[str, Any],
    references: Sequence[list[str]] = (),
) -> None:
    peer, layout, batches = PEERS[task["device"]]
    if not (exported := bench.work / f"{model.name}-{layout}").exists():
        export(open_model(model), layout, exported)
    (text := bench.work / "lines.json").write_text(json.dumps(lines))
    rows = []
    for precision in _precisions(task["device"]):
        own = task | {"lines": str(text), "units_a_turn": 1, "precision": precision, "model": str(model)}
        ours = Contestant("raymt", "raymt_decoding", own)
        own = own | {"model": str(exported), "splitter": str(model / task["splitter"])}
        theirs = [
            Contestant(peer, f"{peer.lower()}_decoding", own | {"batch": size}, bench.peers)
            for size in batches
        ]
        alternate([ours, *theirs], 3, bench.work)
        both = ours, max(theirs, key=lambda each: each.speed)
        rows.append(
            [precision, *(f"{each.speed:,.0f}" for each in both), f"{ours.speed / both[1].speed:.2f}×"]
        )
        rows[-1] += [f"{each.gigabytes:.1f}" for each in both]
        for each in both if references else ():
            rows[-1].append(f"{corpus_bleu(each.turns[0]['output'], references).score:.2f}")
    headings = ["", "Lines/s", "The peer's", "Ratio", "Peak GB", "The peer's", "BLEU", "The peer's"]
    print_table(f"{title}, against {peer}", headings[: len(rows[0])], rows)


def _precisions(device: str) -> Iterator[str]:
    yield "float32"
    if device == "cuda":
        yield "bfloat16"
    elif has_int8(torch.device(device)):
        yield "int8"
