"""The one training loop and its parts. Needs neither Ray nor MLflow."""
