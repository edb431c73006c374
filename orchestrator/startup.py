"""How a process of ours is set up before it imports the large libraries."""

import gc


def collect_rarely() -> None:
    """By default, a quarter of importing torch or MLflow goes to searching new objects for cycles."""
    gc.set_threshold(100_000)
