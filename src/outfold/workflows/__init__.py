"""What the commands and the Python API do, from start to end."""
