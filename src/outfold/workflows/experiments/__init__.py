"""Trying one idea, tuning a member, and looking back at both."""
