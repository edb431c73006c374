"""Progress with time left: bars on a terminal, and a line now and then in a pipe or file."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from orchestrator.config.metrics import LOSS, logged_as
from orchestrator.evaluation.metric import Metric
from orchestrator.evaluation.metrics import Yardstick
from orchestrator.experiment.terminal import SECONDS_BETWEEN_LINES
from orchestrator.storage.journal import Event, JournalReader
from orchestrator.storage.run_folder import RunFolder

Runs = Callable[[], list[RunFolder]]


@dataclass
class _Watched:
    journal: JournalReader
    steps: int
    metric: Metric
    step: int = 0
    active: bool = False
    over: bool = False
    loss: str = ""
    score: str = ""
    activity: str = ""  # in place of training


class Progress:
    def __init__(self, console: Console, name: str, runs: Runs, count: int) -> None:
        """`count` is the number of runs in all; `runs` may not list them all yet."""
        self.console, self.name, self.runs, self.count = console, name, runs, count
        self.live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._watched: dict[RunFolder, _Watched] = {}
        self._paths: set[str] = set()
        self._began: float | None = None
        self._last_news: str | None = None
        self._said_news: str | None = None
        self._steps_done, self._last_step_at = 0, 0.0
        self._last_line = time.monotonic()
        for run in runs():  # what earlier commands wrote is no news
            watched = self._watch(run)
            watched.journal.new_events()
            watched.over = run.is_finished

    def update(self) -> None:
        for run in self.runs():
            watched = self._watch(run)
            if not watched.over:
                finished = run.is_finished
                for event in watched.journal.new_events():
                    self._hear(run, watched, event)
                if finished:
                    watched.active, watched.over = False, True
        if self.console.is_terminal:
            self.live.update(self._bars(), refresh=True)
        elif self._steps_done and time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self._say(f"{self.name}: {self._summary()}")

    def active_runs(self) -> list[RunFolder]:
        return [run for run, watched in list(self._watched.items()) if watched.active]

    def await_nodes(self, news: str | None) -> None:
        """Says it once it has held for two calls, since every worker takes a moment to start."""
        if news and news == self._last_news != self._said_news:
            self._say(f"{self.name}: {news}")
            self._said_news = news
        self._last_news = news

    def _watch(self, run: RunFolder) -> _Watched:
        if run not in self._watched:
            train = run.settings().train
            metric = Yardstick().metric("bleu" if train.metric == LOSS else train.metric)
            self._watched[run] = _Watched(JournalReader(run.journal), train.steps, metric)
        return self._watched[run]

    def _hear(self, run: RunFolder, watched: _Watched, event: Event) -> None:
        name = run.path.name
        if event["kind"] == "started":
            watched.step, watched.active, watched.activity = event["step"], True, ""
            self._began = self._began or time.monotonic()
            if event["path"] and event["path"] not in self._paths:
                self._paths.add(event["path"])
                self._say(f"Training on {event['path']}")
            if event["path"] and event["step"]:
                self._say(f"{name}: resuming from step {event['step']:,}")
        elif event["kind"] in ("note", "failed"):
            self._say(f"{name}: {event['text']}")
            watched.active = event["kind"] == "note"
        elif event["kind"] == "busy":
            watched.activity = event["activity"]
        elif event["kind"] == "metrics":
            values = event["values"]
            self._steps_done += event["step"] - watched.step
            if not self._steps_done:  # validating the starting model says nothing of a step's time
                self._began = time.monotonic()
            watched.step, watched.activity = event["step"], ""
            if "train/loss_mt" in values:
                self._last_step_at = time.monotonic()
                watched.loss = f"loss {values['train/loss_mt']:.2f}"
            if (score := values.get(f"valid/{logged_as(watched.metric.key)}")) is not None:
                watched.score = f"valid {watched.metric.title} {watched.metric.shown(score)}"
                if self.count == 1 or not self.console.is_terminal:
                    self._say(f"{name}: step {watched.step:,}, {watched.score}; {self._summary()}")

    def _summary(self) -> str:
        runs = self._watched.values()
        usual = sum(run.steps for run in runs) / len(runs) if runs else 1
        to_come = (self.count - len(runs)) * usual
        left = sum(run.steps - run.step for run in runs if not run.over) + to_come
        parts = [f"{1 - left / (usual * self.count):.0%}"]
        if self.count > 1:
            parts.append(f"{sum(run.over for run in runs)} of {self.count} done")
        parts += sorted({run.activity for run in runs if run.active} - {""})
        if self._began is None:
            parts.append("starting")
        elif left and self._steps_done:  # as of the last update, or it would rise during a pause
            seconds = left * (self._last_step_at - self._began) / self._steps_done
            parts.append(f"{timedelta(seconds=round(seconds))} left")
        return ", ".join(parts)

    def _bars(self) -> Table:
        table = Table.grid(padding=(0, 2))
        active = [(run, watched) for run, watched in self._watched.items() if watched.active]
        for run, each in active[: max(1, self.console.height - 4)]:
            bar = ProgressBar(each.steps, each.step, width=20)
            table.add_row(
                Text(run.path.name),
                bar,
                f"{each.step:,}/{each.steps:,}",
                each.loss,
                Text(each.score),
                each.activity,
            )
        outer = Table.grid()
        outer.add_row(table)
        outer.add_row(Text(f"{self.name}: {self._summary()}", style="bold"))
        return outer

    def _say(self, text: str) -> None:
        self._last_line = time.monotonic()
        self.console.print(text)
