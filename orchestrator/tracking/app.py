"""MLflow's server as `raymt ui` starts it, through the `mlflow.app` entry point.

Left alone, a fresh browser opens on a page for language-model traces, with a third of its width given to an
assistant. A saved view applies only to an address without a search, which the UI adds as soon as it opens.
"""

import json
import os

from flask import Response, request
from mlflow.server import app as pages
from mlflow.server.fastapi_app import app

from orchestrator.tracking.ui import LANDING

__all__ = ["app"]
SCRIPT = """<script>
localStorage.setItem("mlflow.workflowType_v1", '"machine_learning"');
localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
if (["", "#/"].includes(location.hash)) location.replace(%s);
function reopenView() {
  const [page, query] = location.hash.split("?"), options = new URLSearchParams(query);
  if (!options.has("viewStateShareKey")) return;
  const kept = [...options].filter(([key]) => /^(workflowType|viewStateShareKey|compareRunsMode)$/.test(key));
  history.replaceState(history.state, "", `${page}?${new URLSearchParams(kept)}`);
}
reopenView();
addEventListener("popstate", reopenView);
</script>"""


@pages.after_request
def land_on_the_runs(response: Response) -> Response:
    if request.path == "/" and response.status_code == 200:
        response.direct_passthrough = False
        script = SCRIPT % json.dumps(os.environ[LANDING])
        response.set_data(response.get_data(as_text=True).replace("<head>", f"<head>{script}", 1))
        del response.headers["ETag"], response.headers["Last-Modified"]
    return response
