"""Retrying clients against servers that keep failing, and a checker of what they were told."""
