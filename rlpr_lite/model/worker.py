"""A process that `--num-processes` starts beside the user's own."""

import sys
from pkgutil import resolve_name

from rlpr_lite.errors import UserError
from rlpr_lite.model.unsloth_import import import_unsloth

if __name__ == "__main__":
    backend, entry, folder, kind, *numbers = sys.argv[1:]
    if backend == "unsloth":
        import_unsloth()
    from rlpr_lite.model.launch import joined

    work = resolve_name(entry)
    try:
        with joined(folder, kind, *map(int, numbers)) as processes:
            work(processes)
    except UserError:
        sys.exit(2)  # the main process shows it
