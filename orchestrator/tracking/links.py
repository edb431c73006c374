"""The link that opens a run or a sweep in the MLflow UI."""

import shlex
from pathlib import Path

from orchestrator.tracking import ui, views
from orchestrator.tracking.failures import without_credentials
from orchestrator.tracking.store import Store


def how_to_open(store: Store, name: str | None = None) -> str:
    page, runs = views.page(store, name), store.runs
    if store.uri.startswith("databricks"):
        return f"See the runs in your workspace's experiment {store.experiment_id}"
    if store.is_server:
        return f"See the runs at {without_credentials(store.uri).rstrip('/')}/{page}"
    if port := ui.port_in_use(runs):
        return f"See the runs at http://{ui.HOST}:{port}/{page}"
    place, port = runs.place, ui.free_port()
    options = "" if runs.path == Path("runs").resolve() else f" --runs {shlex.quote(place)}"
    options += "" if port == ui.DEFAULT_PORT else f" --port {port}"
    return f"To see the runs, start `raymt ui{options}` and open\nhttp://{ui.HOST}:{port}/{page}"
