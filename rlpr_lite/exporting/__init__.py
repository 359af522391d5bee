"""`export`: a run as a model that other programs load."""
