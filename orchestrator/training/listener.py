"""How the loop reports. It knows nothing of terminals, MLflow or Ray."""

import math
import time
from contextlib import suppress

from orchestrator.errors import UserError
from orchestrator.storage.journal import JournalWriter
from orchestrator.storage.run_folder import RunFolder
from orchestrator.training.background import Background

SECONDS_BETWEEN_UPLOADS, SECONDS_BETWEEN_LOOKS = 15, 5  # of a remote run's metrics; for requests to it


class Listener:
    """Only the leading worker's listener is called. This base class ignores everything."""

    def __init__(self) -> None:
        self.background = Background()  # one queue, so that no upload meets half a checkpoint

    def started(self, step: int, path: str | None) -> None:
        """`step` is where training starts or resumes; `path` says which kernels run, if it trains."""

    def note(self, text: str) -> None:
        """Something that the user should read."""

    def metrics(self, step: int, values: dict[str, float]) -> None:
        pass

    def busy(self, activity: str) -> None:
        """Training pauses for this, until the next metrics."""

    def validated(self, step: int, merit: float) -> None:
        """Higher merit is better."""

    def checkpointed(self, step: int) -> None:
        pass

    def request(self) -> str | None:
        """See `RunFolder.ask`."""
        return None


class JournalListener(Listener):
    def __init__(self, run: RunFolder) -> None:
        super().__init__()
        self.run = run
        self.journal = JournalWriter(run.journal)
        self._published = self._looked = -math.inf

    def started(self, step: int, path: str | None) -> None:
        self.journal.write("started", step=step, path=path)

    def note(self, text: str) -> None:
        self.journal.write("note", text=text)

    def metrics(self, step: int, values: dict[str, float]) -> None:
        self.journal.write("metrics", step=step, values=values)
        if time.monotonic() - self._published > SECONDS_BETWEEN_UPLOADS:
            self._publish()

    def busy(self, activity: str) -> None:
        self.journal.write("busy", activity=activity)
        self.background.do(self._try_to_publish_journal)

    def validated(self, step: int, merit: float) -> None:
        self.journal.write("validated", step=step, merit=merit)
        self._looked = -math.inf  # a scheduler decides now
        self._publish()

    def checkpointed(self, step: int) -> None:
        if self.run.remote:
            if not self.background.is_running:
                self.busy("uploading")
            self._publish()
        self.background.do(self.run.withdraw_checkpoint_request)

    def request(self) -> str | None:
        if self.run.remote and time.monotonic() - self._looked < SECONDS_BETWEEN_LOOKS:
            return None
        self._looked = time.monotonic()
        return self.run.request()

    def _publish(self) -> None:
        self.background.do(self.run.publish)
        self._published = time.monotonic()

    def _try_to_publish_journal(self) -> None:
        with suppress(UserError):  # not worth waiting for
            self.run.publish_journal()
