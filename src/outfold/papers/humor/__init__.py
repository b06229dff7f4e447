"""DLJUST's humor and offense models for HaHackathon (Al-Omari, AbedulNabi and Duwairi, 2021)."""
