"""The networks and their search: single-device torch code that imports nothing else of raymt."""
