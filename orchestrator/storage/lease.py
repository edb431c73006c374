"""Keeping commands on other machines out of a remote folder, where there are no file locks.

A contender writes a pulse before it looks for others, so two can never both go on. The winner deletes any
earlier deed and writes its own, once. Every write checks that deed, so a holder that lapsed writes no more.
"""

import contextlib
import time
import uuid
from collections.abc import Iterator

from orchestrator.errors import Busy, UserError
from orchestrator.repeating import repeating
from orchestrator.storage.remote import Remote

RENEW_SECONDS = 10
LAPSE_SECONDS = 90
DEED = "deed-"


@contextlib.contextmanager
def leased(folder: Remote, machine: str, refusal: str) -> Iterator[Remote]:
    """Yields the deed. A machine takes over from itself at once, since its own file lock speaks for it."""
    pulse, deed = folder / machine, folder / f"{DEED}{uuid.uuid4().hex}"

    def renew() -> None:
        with contextlib.suppress(UserError):
            pulse.fenced(deed).hasty().touch()

    pulse.touch()
    try:
        times = {name: info.mtime for name, info in folder.files().items()}  # by the store's clock
        ours = times.pop(machine)
        pulses = (when for name, when in times.items() if not name.startswith(DEED))
        if any((ours - when).total_seconds() < LAPSE_SECONDS for when in pulses):
            raise Busy(f"{refusal} (the hold of a dead machine lapses in {LAPSE_SECONDS} s)")
        for name in times:
            (folder / name).unlink()
        deed.touch()
        with repeating(renew, RENEW_SECONDS):
            yield deed
    finally:
        with contextlib.suppress(UserError):
            deed.hasty().unlink()
            pulse.hasty().unlink()


def holders(leases: Remote) -> set[tuple[str, str]]:
    """Each leased name with its machine. By this machine's clock, since a reader may not write."""
    return {
        (name.rpartition("/")[0], name.rpartition("/")[2])
        for name, info in leases.files().items()
        if DEED not in name.rpartition("/")[2] and time.time() - info.mtime.timestamp() < LAPSE_SECONDS
    }
