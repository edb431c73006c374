"""The other features, once each, through the command and through Python, on small and large inputs."""

import shutil
import subprocess
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import raymt
from benchmarks.contest import Bench, print_table
from benchmarks.corpus import RAYMT, public
from orchestrator.data.formats.reading import read_side
from orchestrator.storage.run_folder import RunFolder

Action = Callable[[], Any]
Case = tuple[str, Action, Action | None]  # by the command, and in Python
T5 = "google-t5/t5-small"
# With one update for each model, so that what is timed is the way from step to step.
PIPELINE = """
extends: multi30k/quick
train.steps: 1
data: {valid: {corpus: multi30k/val, limit: 8}, test: null}
needs:
  teacher: {}
  taught: {translate: {corpus: multi30k/train, limit: 100}, using: needs/teacher}
data.train: [multi30k/train, needs/taught]
"""


def run(bench: Bench) -> None:
    shutil.rmtree(work := bench.work / "commands", ignore_errors=True)
    work.mkdir()
    warnings.simplefilter("ignore")  # of the long lines being cut
    model, command = work / "runs/quick", partial(_command, work)
    whole = _seconds(command("train", "multi30k/quick", "--name", model.name))
    rest = whole - RunFolder(model).results()["train_seconds"]
    rows = [["`train multi30k/quick`, all but the updates", f"{rest:.1f}", ""]]
    for cases in (_translating, _judging, _building, _others):
        for name, *actions in cases(model, command):
            rows.append([name, *(f"{_seconds(each):.2f}" if each else "" for each in actions)])
    print_table("Seconds, with that model", ["", "Command", "Python, once imported"], rows)


def _translating(model: Path, command: Callable[..., Action]) -> Iterator[Case]:
    news = [row[0] for row in read_side(public("wmt/newstest2016-deen-ref.en.sgm"), "en")]
    long_lines = [" ".join(news[start : start + 40]) for start in range(0, 160, 40)]
    twin = shutil.copytree(model / "model", model.parent.with_name("twin"))
    for name, reference, lines, decode in (
        ("one line", model, news[:1], {}),
        ("1,000 news lines", model, news[:1000], {}),
        ("4 lines of over 1,024 tokens", model, long_lines, {}),
        ("250 lines with an ensemble of two", f"{model}+{twin}", news[:250], {}),
        ("250 lines by MBR over 16 samples", model, news[:250], {"mbr": 16}),
        ("one line with t5-small", T5, news[:1], {}),
        ("50 lines with t5-small", T5, news[:50], {}),
    ):
        options = ["--from=en", "--to=de", *(f"decode.{key}={value}" for key, value in decode.items())]
        by_command = command("translate", reference, *options, lines=lines)
        yield f"`translate` {name}", by_command, partial(_translate, reference, lines, decode)


def _judging(model: Path, command: Callable[..., Action]) -> Iterator[Case]:
    stem = public("wmt22-systems/generaltest2022.de-fr")
    output, reference = (Path(f"{stem}.{kind}.fr") for kind in ("hyp.Online-B", "ref.A"))
    texts: list[Any] = [each.read_text(encoding="utf-8").splitlines() for each in (output, reference)]
    score = partial(command, "score", "--hyp", output, "--ref", reference, "--lang", "fr")
    yield "`score` 1,984 lines of WMT22", score(), partial(raymt.score, texts[0], texts[1], "fr")
    for metric in ("chrf++", "ter"):
        yield f"The same with `--metric {metric}`", score("--metric", metric), None
    news = f"data.test={{corpus: '{public('news/news.de-en.{lang}.gz')}', limit: 250}}"
    yield "`evaluate` 250 news lines", command("evaluate", model, news), None
    sweep = model.with_name("beams")
    grid = "sweep.grid.decode.beam=[1, 2, 4]"
    yield "`sweep` of three beams on 1,014 lines", command("sweep", model, grid, "--name", sweep.name), None
    yield "`evaluate` that sweep on the 250 lines", command("evaluate", sweep, news, "--name", "news"), None
    scored = model.with_name("news")
    yield (
        "`compare` its arms",
        command("compare", scored),
        lambda: raymt.compare(scored).save(sweep / "again"),
    )
    yield "`runs`, for all of these", command("runs"), partial(raymt.list_runs, runs=model.parent)


def _building(model: Path, command: Callable[..., Action]) -> Iterator[Case]:
    (file := model.parent.with_name("pipeline.yaml")).write_text(PIPELINE)
    yield "`train` a teacher, its translations and a student, all tiny", command("train", file), None
    yield "The same, once built", command("train", file), partial(raymt.train, file, runs=model.parent)


def _others(model: Path, command: Callable[..., Action]) -> Iterator[Case]:
    yield "`--help`", command("--help"), None
    for verb, recipe in (("train", "lm4mt/big"), ("sweep", "multi30k/back-translation")):
        yield f"`{verb} {recipe} --dry-run`", command(verb, recipe, "--dry-run"), None
    for name in ("data check", "data cat", "init"):
        corpus = public("news/news.de-en.{lang}.gz"), "--langs", "de,en"
        yield f"`{name}` on 31,798 pairs", command(*name.split(), *corpus), None
    # transformers has no such Transformer with rotary positions.
    for form in ("hf", "ctranslate2"):
        in_python = partial(raymt.export, T5, form, model.parent.with_name(f"{form}-2"))
        yield (
            f"`export` t5-small to {form}",
            command("export", T5, "--format", form, "--out", form),
            in_python,
        )


def _command(folder: Path, *arguments: Any, lines: list[str] | None = None) -> Action:
    def action() -> None:
        text = "".join(f"{line}\n" for line in lines or ())
        words = [RAYMT, *map(str, arguments)]
        if (done := subprocess.run(words, input=text, text=True, cwd=folder, capture_output=True)).returncode:
            raise SystemExit(f"{words} failed:\n{done.stderr[-2000:]}")

    return action


def _translate(reference: Any, lines: list[str], decode: dict[str, Any]) -> None:
    raymt.load(reference, **decode).translate(lines, "en", "de")


def _seconds(action: Action) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began
