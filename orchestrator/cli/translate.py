"""`raymt translate`."""

import os
import queue
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.config.loading import parse_overrides
from orchestrator.config.schema import validate
from orchestrator.config.settings import DecodeSettings, Sampling
from orchestrator.data.formats.lines import decode_lines
from orchestrator.errors import UserError
from orchestrator.evaluation.model import Model, decoding, legs_of
from orchestrator.evaluation.printing import SHARD_CHARACTERS, SHARD_LINES, Order
from orchestrator.hardware import keep_freed_memory
from orchestrator.tracking.finding import find_model

FIRST_LINES = 16  # at once from a pipe, so that output starts early


def translate(
    model: str,
    overrides: tuple[str, ...],
    runs: str,
    beam: int | None,
    split: bool | None,
    n_best: int | None,
    sample: int | None,
    as_json: bool,
    source: str | None,
    target: str | None,
    via: str | None,
    input_file: Path | None,
    output_file: Path | None,
    workers: int | None,
    address: str | None,
    **options: Any,
) -> None:
    """`options` are those of sampling."""
    options = {key: value for key, value in options.items() if value is not None}
    if n_best and sample:
        raise UserError("--n-best and --sample both choose the translations; keep one")
    if options and not sample:
        raise UserError(f"--{min(options).replace('_', '-')} is for sampling; add --sample 1")
    sampling, count = validate(Sampling, options) if sample else None, n_best or sample or 1
    decode = {key.removeprefix("decode."): value for key, value in parse_overrides(overrides).items()}
    for key in filter(lambda key: key not in DecodeSettings.model_fields, decode):
        raise UserError(f"{key} plays no part in translating; remove it")
    decode |= {key: value for key, value in {"beam": beam, "split": split}.items() if value is not None}
    keep_freed_memory()
    stored = decoding(find_model(model, runs), decode)
    legs_of(stored, source, target, via)
    form: Any = "json" if as_json else "rows" if n_best or count > 1 else "lines"
    order = Order(source, target, via, count, sampling, form)
    if input_file or output_file:
        address = address or os.environ.get("RAYMT_ADDRESS")
    if input_file or output_file or workers or address or (sys.stdin.seekable() and not sys.stdin.isatty()):
        from orchestrator.cli.translate_file import translate_file

        translate_file(stored, order, input_file, output_file, runs, address, workers)
        return
    loaded, done = Model(stored), 0
    for lines in _as_they_arrive():
        order.carry_out(loaded, lines, done).write(sys.stdout, sys.stderr)
        done += len(lines)


def _as_they_arrive() -> Iterator[list[str]]:
    """Standard input, in runs of the lines that are there. It never waits for more while it has one."""
    waiting: queue.Queue[list[str] | Exception | None] = queue.Queue(16)

    def read() -> None:
        try:
            # Its own stream, since Python aborts at exit if a thread is blocked on `sys.stdin`.
            for line in decode_lines(open(0, "rb", closefd=False), "standard input"):  # noqa: SIM115
                waiting.put([line])
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=read, daemon=True).start()
    size, lines = FIRST_LINES, list[str]()
    while True:
        try:
            block = waiting.get(timeout=0.005 if lines else None)
        except queue.Empty:
            block = []
        lines += block if isinstance(block, list) else []
        can_wait = isinstance(block, list) and bool(block)
        while lines and (not can_wait or len(lines) >= size or sum(map(len, lines)) >= SHARD_CHARACTERS):
            yield lines[:size]
            lines, size = lines[size:], SHARD_LINES
        if isinstance(block, Exception):
            raise block
        if block is None:
            return
