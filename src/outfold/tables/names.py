"""How a header in a file is matched with the name of a column."""


def fold_name(name: str) -> str:
    """Headers match whatever their case, and a space or hyphen matches an underscore."""
    return "_".join(name.casefold().replace("-", " ").split())
