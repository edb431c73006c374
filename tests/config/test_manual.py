from pathlib import Path

from orchestrator.config.manual import manual


def test_the_settings_page_is_current():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert page == manual(), "run `make docs`"
    assert "None" not in page
