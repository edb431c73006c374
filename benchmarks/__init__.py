"""raymt timed beside other toolkits. Start with `python -m benchmarks --help`."""
