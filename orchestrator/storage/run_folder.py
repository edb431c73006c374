"""The folder of one run."""

import json
import math
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from models.settings import ModelSettings
from orchestrator.config.data import result_key
from orchestrator.config.metrics import file_of, is_own
from orchestrator.config.settings import DecodeSettings, EvaluateSettings, Settings, dotted
from orchestrator.errors import UserError
from orchestrator.files import by_step, listing, read_record, write_record, write_text
from orchestrator.storage import own_code
from orchestrator.storage.folder import Folder
from orchestrator.storage.journal import JournalReader, JournalWriter, last_events, standing_metrics

FORMAT = 5
STOP, CHECKPOINT = REQUESTS = "stop", "checkpoint-now"
SECONDS_TO_APPEAR = 120


class RunFolder(Folder):
    @property
    def record_file(self) -> Path:
        return self.path / "run.json"

    @property
    def results_file(self) -> Path:
        return self.path / "results.json"

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def step_zero(self) -> "RunFolder":
        """An evaluation of the model that it started from, if it holds its sweep's."""
        return RunFolder(self.path / "step-0")

    @property
    def has_model(self) -> bool:
        return (self.model / "model.json").is_file()

    def corpus(self, language: str) -> Path:
        """One side of what a translation step has made."""
        return self.path / f"corpus.{language}.txt"

    def ask(self, request: str) -> None:
        """A sweep's scheduler asks a run to STOP early, and a command that must end asks for a CHECKPOINT."""
        ((self.remote or self.path) / request).touch()

    def request(self) -> str | None:
        if self.remote:
            return next((name for name in REQUESTS if (self.remote / name).exists()), None)
        return next(filter(listing(self.path).__contains__, REQUESTS), None)

    def withdraw_checkpoint_request(self) -> None:
        self._withdraw(CHECKPOINT)

    def _withdraw(self, request: str) -> None:
        with self.changing(self.path / request):
            (self.path / request).unlink(missing_ok=True)

    def queue(self, step: int) -> None:
        """Ends whatever an earlier command left: it will go on from `step`."""
        for request in REQUESTS:
            self._withdraw(request)
        if self.journal.exists():
            self.tell("queued", step=step)

    def give_up(self, reason: str) -> None:
        """The command's word, since a worker that died could not say so."""
        with suppress(OSError, UserError):  # the storage may be what failed
            self.refresh(waits=False)
            self.tell("given_up", text=reason)

    def last_failure(self) -> str | None:
        last = next(iter(last_events(self.journal)), {}) if self.journal.exists() else {}
        return last["text"] if last.get("kind") == "failed" else None

    def tell(self, kind: str, **fields: Any) -> None:
        with self.changing(self.journal):
            JournalWriter(self.journal).write(kind, **fields)

    def await_results(self) -> None:
        """A worker has said that it wrote them. A network file system may take a minute to show them here."""
        deadline = time.monotonic() + SECONDS_TO_APPEAR
        while time.monotonic() < deadline:
            self.refresh()
            if self.is_finished and (self.has_model or not self.results()["valid"]):
                return
            time.sleep(0.2)

    @contextmanager
    def checked_out(self) -> Iterator["RunFolder"]:
        """The folder in which to work. For a remote run it is a scratch copy, which `publish` sends back."""
        if not self.remote:
            yield self
            return
        with tempfile.TemporaryDirectory(prefix="raymt-run-") as scratch:
            self.remote.pull(Path(scratch))
            yield RunFolder(Path(scratch), self.remote)

    @contextmanager
    def fetch_checkpoint_files(self, names: list[str]) -> Iterator[Path]:
        """Yields a local directory with these files of `checkpoints`, which another node wrote."""
        if self.remote:
            with tempfile.TemporaryDirectory(prefix="raymt-checkpoint-") as directory:
                (self.remote / self.checkpoints.name).pull(Path(directory), names.__contains__)
                yield Path(directory)
            return
        deadline = time.monotonic() + SECONDS_TO_APPEAR  # a network file system caches directory entries
        while not set(names) <= set(listing(self.checkpoints)) and time.monotonic() < deadline:
            time.sleep(0.2)
        yield self.checkpoints

    def publish(self) -> None:
        if self.remote:
            self.remote.push(self.path, prune=(self.checkpoints.name, "translations"))

    def publish_journal(self) -> None:
        if self.remote:
            (self.remote.hasty() / self.journal.name).upload(self.journal)

    def checkpointed_step(self) -> int:
        names = (self.remote / "checkpoints").files() if self.remote else listing(self.checkpoints)
        return max(by_step(map(Path, names), "state"), default=0)

    def snapshot(self, step: int) -> Path:
        return self.path / "snapshots" / f"step-{step:07}.safetensors"

    def snapshots(self) -> dict[int, Path]:
        return by_step(self.snapshot(0).parent.glob("*"), "step")

    def snapshot_tensor(self, step: int, name: str) -> Any:
        """As a NumPy array, or None if there is no such snapshot or tensor."""
        from safetensors import safe_open

        if not self.snapshot(step).exists():
            return None
        with safe_open(self.snapshot(step), "np") as file:
            return file.get_tensor(name) if name in file.keys() else None  # noqa: SIM118

    def read_translations(self, split: str, name: str) -> dict[str, Any]:
        record = read_record(self.translations(split, name), FORMAT)
        if "statistics" not in record:  # before format 4
            record["statistics"] = {"bleu": record.pop("bleu_statistics")}
        return record

    def write_translations(self, split: str, name: str, record: dict[str, Any]) -> None:
        write_record(path := self.translations(split, name), FORMAT, record, indent=None)
        write_text(path.with_suffix(".txt"), "".join(f"{line}\n" for line in record["translations"]))

    def keep_code_of(self, metrics: Iterable[str]) -> None:
        for name in filter(is_own, metrics):
            own_code.trust(name)
            with self.changing(file := self.path / file_of(name)):
                own_code.save(name, file)

    def began(self) -> float | None:
        """When a worker first took it up."""
        with suppress(OSError, ValueError), self.journal.open("rb") as stream:
            return json.loads(next(filter(bytes.strip, stream), b""))["time"]
        return None

    def series(self) -> dict[str, dict[int, float]]:
        """Each metric by step. Of steps that were repeated on resuming, the later counts."""
        series: dict[str, dict[int, float]] = defaultdict(dict)
        for event in standing_metrics(JournalReader(self.journal).new_events()):
            for key, value in event["values"].items():
                series[key][event["step"]] = value
        return series

    def translations(self, split: str, name: str) -> Path:
        return self.path / "translations" / f"{split}.{name}.json"

    @property
    def is_finished(self) -> bool:
        return self.results_file.is_file()

    def record(self) -> dict[str, Any]:
        """`settings`, the `data` fingerprint, the `code` version and the `id` of this run."""
        record = read_record(self.record_file, FORMAT)
        if "model.family" in record.get(
            "params", ()
        ):  # an evaluation of an earlier format lacks the newer settings
            sections = {"model": ModelSettings(), "decode": DecodeSettings(), "evaluate": EvaluateSettings()}
            defaults = {name: each.model_dump(exclude={"split"}) for name, each in sections.items()}
            record["params"] = dotted(defaults) | record["params"]
        return record

    def identity(self) -> str | None:
        """The id of the run or sweep in this folder, if there is one."""
        for file in (self.record_file, self.path / "sweep.json"):
            with suppress(OSError, ValueError, KeyError):
                return json.loads(file.read_bytes())["id"]
        return None

    def settings(self) -> Settings:
        if "settings" not in (record := self.record()):
            raise UserError(
                f"{self} holds a model's {kind_of(record)}, not a training run; choose another --name"
            )
        return Settings.model_validate(record["settings"])

    def essentials(self) -> dict[str, Any]:
        """The settings that decide its results. An evaluation has no training settings, only `params`."""
        record = self.record()
        return (record.get("params") or self.settings().essentials()) | record.get("needs", {}).get(
            "params", {}
        )

    def shared_by_seeds(self) -> dict[str, Any]:
        """Its essentials, and what it was trained and tested on."""
        return {"data.fingerprint": self.record()["data"]["fingerprint"]} | self.essentials()

    @property
    def kind(self) -> str:
        return kind_of(self.record())

    def test_names(self) -> list[str]:
        """Of the sets that it is to be scored on, without their variants."""
        if "settings" not in (record := self.record()):
            return record.get("sets", [])
        return [result_key(direction, each.name) for each, direction in self.settings().data.parts("test")]

    def corpora(self) -> list[str]:
        """What it was trained and tested on, without the folders of the machine that ran it."""
        record = self.record()
        data = record.get("settings", {}).get("data", record)
        named = [
            (split, each["corpus"]) for split in ("train", "valid", "test") for each in data.get(split, ())
        ]
        paths = [(split, [corpus] if isinstance(corpus, str) else corpus.values()) for split, corpus in named]
        short = (
            f"{split} {Path(p).name if Path(p).is_absolute() else p}" for split, each in paths for p in each
        )
        return list(dict.fromkeys(short))

    def merit(self) -> float:
        """Of the delivered model on the validation sets. A run without one ranks last."""
        results: dict[str, Any] = self.results() if self.is_finished else {"merit": None}
        if "merit" not in results and (loss := results["valid_mean"].get("loss_mt")) is not None:
            is_by_loss = self.essentials().get("train.metric") == "loss"  # before format 4, or by BLEU
            return -loss if is_by_loss else results["valid_mean"]["bleu"]
        return -math.inf if results.get("merit") is None else results["merit"]

    def write_record(self, record: dict[str, Any]) -> None:
        self._write(self.record_file, FORMAT, record)

    def results(self) -> dict[str, Any]:
        return self._read_results(self.results_file)

    def write_results(self, results: dict[str, Any]) -> None:
        """Written last: a run with results is finished."""
        for earlier in map(self._read_results, self._earlier_results().values()):
            for name in earlier["test"].keys() - results["test"].keys():
                for ending in (".json", ".txt"):
                    self.translations("test", name).with_suffix(ending).unlink(missing_ok=True)
        write_record(self.results_file, FORMAT, _finite(results))
        self.publish()

    def set_results_aside(self) -> None:
        """They are kept under the number of revisions that the run had then."""
        revision = len(self.record().get("history", ()))
        self._write(self.path / "history" / f"results-{revision}.json", FORMAT, self.results())
        with self.changing(self.results_file):
            self.results_file.unlink()

    def results_to_rescore(self) -> dict[str, Any] | None:
        """The last that were set aside, if the run has none now and has not been extended since."""
        if self.is_finished or not (earlier := self._earlier_results()):
            return None
        since = self.record().get("history", [])[max(earlier) :]
        is_extended = any("train.steps" in entry["changes"] for entry in since)
        return None if is_extended else self._read_results(earlier[max(earlier)])

    def _earlier_results(self) -> dict[int, Path]:
        matches = (re.fullmatch(r"results-(\d+)\.json", name) for name in listing(self.path / "history"))
        return {int(match[1]): self.path / "history" / match[0] for match in matches if match}

    @staticmethod
    def _read_results(path: Path) -> dict[str, Any]:
        return read_record(path, FORMAT)


def kind_of(record: dict[str, Any]) -> str:
    return "run" if "settings" in record else "translation" if "lines" in record else "evaluation"


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
