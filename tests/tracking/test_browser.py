"""A sweep of mixing initialisations, as MLflow records it and as a browser shows it."""

import re
import shutil
import signal

import pytest

from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.sweep_folder import SweepFolder
from tests.commands import Command, artifact_paths, free_port, mlflow_runs
from tests.support import TINY, raymt

# Every name but loopback's fails to resolve, so neither the browser nor the page can leave this machine.
BROWSER_OPTIONS = [
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def mixing_sweep(tmp_path_factory):
    sweep = ("sweep.pretrain={model.family: transformer}", "sweep.grid.model.mixing.init=[original, gca]")
    return (
        Command(tmp_path_factory.mktemp("mixing"), "sweep", TINY, "model.family=mixing", *sweep)
        .finish()
        .folder
    )


def test_trials_start_from_one_pretrained_run_and_record_their_mixing(mixing_sweep):
    client, runs = mlflow_runs(mixing_sweep / "runs")

    def at_start(name, key):
        return min(client.get_metric_history(runs[name].info.run_id, key), key=lambda point: point.step).value

    parent_loss = runs["tiny-pretrain"].data.metrics["final/valid/loss_mt"]
    assert at_start("init=original", "valid/loss_mt") == pytest.approx(parent_loss, rel=1e-5)
    assert [at_start("init=gca", f"mixing/decoder2/encoder{n}") for n in (1, 2)] == [1, 0]
    pictures = {
        "block-norms-0000000.png",
        "block-norms-0000008.png",
        "matrices-start.png",
        "matrices-end.png",
    }
    assert {f"mixing/{name}" for name in pictures} <= artifact_paths(client, runs["init=gca"])
    assert len(list(mixing_sweep.glob("runs/_prepared/*/manifest.json"))) == 1


@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")
def test_a_sweeps_link_shows_its_trials_their_bleu_and_a_heat_map(mixing_sweep):
    from playwright.sync_api import expect, sync_playwright

    folder, port = mixing_sweep, free_port()
    ui = Command(folder, "ui", "--port", port)
    try:
        ui.until(lambda: "Open http" in ui.output)
        link = re.search(r"http://127\S+", raymt("compare", "tiny", cwd=folder).stdout)[0]
        ranked = sorted(SweepFolder(folder / "runs/tiny").trials(), key=RunFolder.merit, reverse=True)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=BROWSER_OPTIONS
            )
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.set_default_timeout(120_000)
            expect.set_options(timeout=120_000)

            def expect_the_ranking():
                for index, trial in enumerate(ranked):
                    cells = page.locator(f'.ag-row[row-index="{index}"]')
                    expect(cells.locator('[col-id*="model.mixing.init"]')).to_be_in_viewport(ratio=1)
                    shown = float(cells.locator('[col-id*="final/valid/bleu"]').inner_text())
                    assert shown == pytest.approx(trial.merit())

            page.goto(f"http://127.0.0.1:{port}")
            expect(page.get_by_role("link", name="tiny-pretrain")).to_be_visible()
            page.goto(link)
            page.reload()
            expect_the_ranking()
            page.get_by_role("link", name="init=gca").click()
            expect(page.get_by_role("link", name=re.compile("^(answer|train).")).first).to_have_text(
                "answer/bleu"
            )
            page.go_back()
            expect_the_ranking()
            page.get_by_role("link", name="init=gca").click()
            page.get_by_role("tab", name="Artifacts").click()
            for name in ("mixing", "matrices-end.png"):
                page.get_by_text(name, exact=True).last.click()
            expect(page.locator(".mlflow-artifact-right img, .artifact-right img").first).to_be_visible()
    finally:
        ui.process.send_signal(signal.SIGTERM)
    ui.finish()
