"""The TOML file: its schema, and how it is read."""
