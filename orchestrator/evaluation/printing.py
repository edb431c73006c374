"""Translations as the lines of a file."""

import json
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, Literal, NamedTuple

from orchestrator.config.settings import Sampling

if TYPE_CHECKING:
    from orchestrator.evaluation.model import Model
    from orchestrator.evaluation.translation import Translation

SHARD_LINES, SHARD_CHARACTERS = 2048, 1 << 20  # the most that is translated at once


class Printed(NamedTuple):
    text: str
    cuts: list[str]  # a message for each line that met a length limit
    losses: Sequence[str] = ()  # a message for each line that lost characters

    def write(self, output: IO[str], errors: IO[str]) -> None:
        messages = "".join(f"{message}\n" for message in (*self.cuts, *self.losses))
        for stream, text in ((errors, messages), (output, self.text)):
            stream.write(text)
            stream.flush()


class Order(NamedTuple):
    """What is asked of a model for each line."""

    source: str | None
    target: str | None
    via: str | None = None
    count_each: int = 1
    sampling: Sampling | None = None
    form: Literal["lines", "rows", "json"] = "lines"

    def carry_out(self, model: "Model", lines: Sequence[str], done: int) -> Printed:
        """`done` lines came before these."""
        cuts, losses = list[str](), list[str]()
        found = model.alternatives(
            lines,
            self.source,
            self.target,
            self.via,
            self.count_each,
            self.sampling,
            done,
            lambda index, what: cuts.append(f"line {done + index + 1}: {what}"),
            lambda index, what: losses.append(f"line {done + index + 1}: {what}"),
        )
        return Printed("".join(self._printed(*each) for each in enumerate(found, done + 1)), cuts, losses)

    def _printed(self, number: int, found: "list[Translation]") -> str:
        if self.form == "json":
            record = {"line": number, "translations": [each._asdict() for each in found]}
            return json.dumps(record, ensure_ascii=False) + "\n"
        if self.form == "rows":
            return "".join(f"{number}\t{each.score:.4f}\t{each.text}\n" for each in found)
        return found[0].text + "\n"
