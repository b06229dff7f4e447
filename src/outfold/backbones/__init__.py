"""Pretrained encoders: finding them, running their layers on packed tokens, and caching the frozen ones."""
