"""Labelled answers, in the user's units."""
