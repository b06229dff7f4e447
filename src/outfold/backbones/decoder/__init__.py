"""Causal language models as classifiers: their prompts, their 16-, 8- or 4-bit weights, and a range of their layers."""
