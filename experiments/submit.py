"""Runs a raymt command on a cluster:

    ray submit cluster.yaml experiments/submit.py -- sweep lm4mt/table3

`ray submit` uploads this file alone. The cluster files install raymt and set RAYMT_RUNS and RAYMT_PROJECT.
"""

import os
import sys

if __name__ == "__main__":
    del sys.path[0]  # the home folder, where a `models` folder would hide ours
    os.environ.pop("OMP_NUM_THREADS", None)  # `ray submit` sets it to 1
    os.environ.setdefault("RAYMT_ADDRESS", "auto")
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:  # `ray job submit` brings its own working folder
        os.chdir(os.environ.get("RAYMT_PROJECT", "."))

    from orchestrator.cli.main import main

    main()
