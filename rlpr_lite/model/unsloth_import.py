"""unsloth wants to be imported before transformers and peft, so this file imports neither."""

import os
import sys
import tempfile
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rlpr_lite.errors import UserError


def import_unsloth() -> Any:
    if "unsloth" in sys.modules:
        return sys.modules["unsloth"]
    import torch

    if not torch.cuda.is_available():
        raise UserError("unsloth needs a CUDA GPU, and PyTorch finds none here. Leave out --backend.")
    if find_spec("unsloth") is None:
        raise UserError("unsloth is not installed. Install rlpr-lite with its [unsloth] extra, or leave out --backend.")
    os.environ.setdefault("UNSLOTH_DISABLE_STATISTICS", "1")  # it would report each load to its makers
    os.environ.setdefault("UNSLOTH_COMPILE_LOCATION", tempfile.mkdtemp(prefix="unsloth-"))  # not the user's folder
    with redirect_stdout(sys.stderr):
        return import_module("unsloth")
