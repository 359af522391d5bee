"""A run on disk: its folder, checkpoints, metrics and alerts, and which rows it holds out."""
