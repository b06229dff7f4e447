"""The two papers that outfold implements, each with its readers, models and competitions."""
