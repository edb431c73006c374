"""Quicker forms of the plain layers, applied by `training.accelerate` and `decoding.FastDecoder`.

Only modules of exactly our classes are changed, so a family's own code always runs as it was written.
"""
