"""MLflow: the record of runs and the UI on it."""
