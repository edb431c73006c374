"""Ray: starting it, and launching the loop through Ray Train and Ray Tune."""
