"""Saved fits: what is stored, and the file that holds it."""
