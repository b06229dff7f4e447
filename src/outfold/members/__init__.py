"""One file for each kind of model, with its settings."""
