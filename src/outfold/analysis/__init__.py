"""Studying a competition: the pandas API, the audit and the report. Nothing here imports torch."""
