"""A file or a folder for each public function. Only some of them import torch."""
