"""Loading, sampling, log-probabilities and memory: all that knows peft, bitsandbytes, unsloth and caches."""

import logging
import sys


def _import_bitsandbytes() -> None:
    """Before peft does: on some CPUs the import downloads and runs a hub kernel, for a layout that we do not use."""
    kernels, logger = sys.modules.get("kernels"), logging.getLogger("bitsandbytes.backends.cpu.ops")
    sys.modules["kernels"], logger.disabled = None, True  # type: ignore[assignment]
    try:
        import bitsandbytes  # noqa: F401
    finally:
        del sys.modules["kernels"]
        sys.modules.update({"kernels": kernels} if kernels else {})
        logger.disabled = False


_import_bitsandbytes()
