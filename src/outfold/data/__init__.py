"""Readers for every file a user brings."""
