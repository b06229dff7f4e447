"""The torch modules of the members. They stand apart so that reading a member's settings needs no torch."""
