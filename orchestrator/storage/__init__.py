"""What raymt keeps on disk. Every format carries a version."""
