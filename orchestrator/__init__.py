"""Everything that runs the networks: data, training, evaluation, tracking and the command."""

__version__ = "0.8.0"
