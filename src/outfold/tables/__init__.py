"""Files and DataFrames as tables of strings."""
