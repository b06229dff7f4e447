"""KKT on DREAM (Li, Zhang and Zhao, 2020)."""
