"""`raymt ui`."""

import contextlib
import sys

from orchestrator.errors import UserError
from orchestrator.repeating import repeating
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.tracking import ui, views
from orchestrator.tracking.links import how_to_open
from orchestrator.tracking.mirror import Mirror
from orchestrator.tracking.store import Store, has_records

SECONDS_BETWEEN_SYNCS = 10  # so that a run that is killed meanwhile does not stay RUNNING


def serve(folder: str, port: int | None, create: bool) -> None:
    runs = RunsFolder.at(folder)
    if not ((names := runs.names()) or create or has_records(runs)):
        raise UserError(f"there are no runs in {runs}; name their folder with --runs")
    store = Store(runs)
    mirror = Mirror(store)

    def sync() -> None:
        mirror.sync_all(always=names)
        for line in filter(None, [store.note, *mirror.complaints()]):
            print(line, file=sys.stderr)

    if store.is_server or ui.port_in_use(runs):
        sync()
        print(how_to_open(store))
        return
    port, page = port or ui.free_port(), views.page(store)
    with contextlib.suppress(KeyboardInterrupt), ui.serving(store, port, page, meanwhile=sync) as server:
        print(f"Open http://{ui.HOST}:{port}/{page}\nStop with Ctrl-C.", flush=True)
        with repeating(mirror.sync_all, SECONDS_BETWEEN_SYNCS):
            server.wait()
        raise UserError(f"the MLflow server stopped; see {runs.writable.log('_ui')}")
