"""Runs as pages: the HTML report, and progress in a notebook. Nothing here imports torch."""
