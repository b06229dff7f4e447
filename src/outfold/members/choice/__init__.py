"""The members that score each option of a multiple-choice question."""
