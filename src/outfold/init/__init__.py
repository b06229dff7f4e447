"""`outfold init`: from a competition's bare files to its TOML file."""
