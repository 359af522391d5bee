"""Runs as HTML. Nothing here imports torch."""
