"""The former name of `make_factory`, until its last users have changed."""

from outfold.runs.model_factory import make_factory as make_spec

__all__ = ["make_spec"]
