"""From corpora on disk to the batch of each step."""
