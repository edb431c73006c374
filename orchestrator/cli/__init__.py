"""The `raymt` command."""
