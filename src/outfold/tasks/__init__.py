"""One file for each kind of target, and the metrics."""
