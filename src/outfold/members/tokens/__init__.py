"""The members for spans and tags, which score each token of a text."""
