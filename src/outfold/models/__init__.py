"""The kinds of model. `outfold.settings.MODELS` is their table."""
