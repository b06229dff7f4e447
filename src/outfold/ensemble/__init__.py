"""Blend weights, thresholds and their cross-fitted scores. Nothing here imports torch."""
