"""The work folder: planning jobs, running them here or on Ray, and storing their predictions."""
