"""What tells one local model from another, wherever it lies."""

import hashlib
from pathlib import Path

_BLOCK, _BLOCKS = 4096, 256


def fingerprint(place: str) -> str:
    """Of a folder's weights, from blocks spread over each file: training changes nearly all. A hub name is its own."""
    if not Path(place).is_dir():
        return place
    digest = hashlib.sha256()
    for file in sorted(Path(place).glob("*.safetensors")):
        size = file.stat().st_size
        with file.open("rb") as handle:
            for start in range(0, size, max(size // _BLOCKS, _BLOCK)):
                handle.seek(start)
                digest.update(handle.read(_BLOCK))
    return digest.hexdigest()
