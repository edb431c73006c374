"""Training and decoding on one GPU, beside transformers in this same environment."""

import sys

import torch

from benchmarks import decoding
from benchmarks.contest import Bench
from benchmarks.corpus import has_public, news_settings, settings_of
from benchmarks.training import TRANSFORMERS, contest

AT_SIZE = {
    "base Transformer": ["{family: transformer}", "{family: mixing}"],
    "base LM4MT of 12 layers": ["{family: lm4mt, layers: 12}"],
    "big Transformer": ["{width: 1024, heads: 16}"],
}


def run(bench: Bench) -> None:
    if not torch.cuda.is_available():
        raise SystemExit("there is no GPU here")
    bench, card = bench._replace(peers=sys.executable), torch.cuda.get_device_name()
    small = [settings_of("multi30k/benchmark")]
    contest(bench, f"Training multi30k/benchmark on {card}", small, 50, 3, peers=TRANSFORMERS, device="cuda")
    if not has_public("news"):
        print("\nLarger models are timed if RAYMT_DATA holds news/; see docs/performance.md")
        return
    for name, shapes in AT_SIZE.items():
        ours = [news_settings("train.batch_tokens=16384", f"model={shape}") for shape in shapes]
        ours.append(news_settings("train={batch_tokens: 16384, compile: true}", f"model={shapes[0]}"))
        contest(bench, f"Training a {name} on news", ours, 15, 3, peers=TRANSFORMERS, device="cuda")
    decoding.opus_shape(bench, "cuda")
