"""A command from start to end: plan the runs, prepare their data, launch, follow and rank them."""
