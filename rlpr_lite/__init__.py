"""Reinforcement learning from questions and reference answers, with no verifier.

Each command is a function of the same name. They load on first use, since most of them need torch.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # the names are in __init__.pyi
