"""Training speed at the papers' base size, on German-English news. Memory allows for one peer."""

from benchmarks.contest import Bench
from benchmarks.corpus import news_settings
from benchmarks.training import contest


def run(bench: Bench) -> None:
    encoder_decoders = [news_settings(f"model.family={family}") for family in ("transformer", "mixing")]
    contest(bench, "Training the base Transformer on news", encoder_decoders, updates=2, turns=3)
    language_model = news_settings("model={family: lm4mt, layers: 12}")
    contest(bench, "Training a 12-layer LM4MT on news", [language_model], updates=2, turns=2)
