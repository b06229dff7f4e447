"""The one training loop, with its batching, precision and checkpoints."""
