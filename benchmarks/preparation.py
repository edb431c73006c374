"""Times data preparation beside bare SentencePiece, and the way from a cached start to a batch.

    python benchmarks/preparation.py SOURCE_FILE TARGET_FILE --langs de,en --pairs 500000 5000000

The corpus is made by splicing halves of the given sentences, so its pairs are distinct and as long as theirs.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import psutil


def write_corpus(files: list[Path], languages: list[str], pairs: int, folder: Path) -> None:
    from orchestrator.data.formats.lines import read_lines

    for path, language in zip(files, languages, strict=True):
        sentences = [line.split() for line in read_lines(path)]
        heads = [" ".join(words[: len(words) // 2]) for words in sentences]
        tails = [" ".join(words[len(words) // 2 :]) for words in sentences]
        draw, count = random.Random(0).randrange, len(sentences)
        for name, lines in (("valid", 1000), ("train", pairs)):
            with (folder / f"{name}.{language}").open("w", encoding="utf-8") as stream:
                stream.writelines(f"{heads[draw(count)]} {tails[draw(count)]}\n" for _ in range(lines))


def stage(name: str, folder: Path, languages: list[str]) -> float:
    """Runs in a process of its own. Returns its seconds, without imports."""
    import joblib
    import sentencepiece

    from orchestrator.config.data import DataSettings
    from orchestrator.data.parallel import local_pool
    from orchestrator.data.preparation import Preparation

    corpora = {split: f"{folder}/{split}.{{lang}}" for split in ("train", "valid")}
    settings = DataSettings.model_validate({"directions": "-".join(languages), **corpora})
    if name == "bare":  # encoding alone: reading the lines is not counted
        (model,) = folder.glob("cache/vocabulary-*/vocabulary.model")
        pieces, seconds = sentencepiece.SentencePieceProcessor(str(model)), 0.0
        for language in languages:
            with (folder / f"train.{language}").open(encoding="utf-8") as stream:
                while lines := [line[:-1] for line in islice(stream, 20_000)]:
                    began = time.perf_counter()
                    pieces.encode(lines, num_threads=joblib.cpu_count())
                    seconds += time.perf_counter() - began
        return seconds
    if name in ("first_batch", "resumed_batch"):
        from orchestrator.data.batches import Batches
    began = time.perf_counter()
    preparation = Preparation(settings, folder / "cache")
    if name == "vocabulary":
        preparation.learnt_vocabulary()
        return time.perf_counter() - began
    with local_pool() as pool:
        prepared = preparation.run(pool)
    if name != "shards":
        Batches(prepared, settings, 32_000, seed=1).at(0 if name == "first_batch" else 123_456)
    return time.perf_counter() - began


def measure(name: str, folder: Path, langs: str) -> dict[str, float]:
    command = [sys.executable, __file__, "--stage", name, "--langs", langs, str(folder)]
    process, peak = psutil.Popen(command, stdout=subprocess.PIPE), 0
    while process.poll() is None:
        try:
            peak = max(
                peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])
            )
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.2)
    return {"seconds": round(float(process.stdout.read()), 2), "peak_gb": round(peak / 1e9, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--langs", required=True)
    parser.add_argument("--pairs", nargs="+", type=int, default=[500_000, 5_000_000])
    parser.add_argument("--stage", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    languages = arguments.langs.split(",")
    if arguments.stage:
        print(stage(arguments.stage, arguments.files[0], languages))
        return
    for pairs in arguments.pairs:
        with tempfile.TemporaryDirectory() as folder:
            write_corpus(arguments.files, languages, pairs, Path(folder))
            for name in ("vocabulary", "bare", "shards", "first_batch", "resumed_batch"):
                print(
                    json.dumps(
                        {"pairs": pairs, "stage": name} | measure(name, Path(folder), arguments.langs)
                    ),
                    flush=True,
                )


if __name__ == "__main__":
    main()
