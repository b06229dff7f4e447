"""One job for each member, seed and fold: planning them, running them here or on Ray, and gathering the results."""
