"""How torch's threads wait for each other. It must be in the environment before torch is imported."""

import os

MOST_LANES = 8  # threads of one process that decode; each holds a batch, and all share one interpreter


def spin_briefly() -> dict[str, str]:
    """By default a thread spins for milliseconds, and so holds a core from the one that it waits for."""
    return {"GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "1000")}
