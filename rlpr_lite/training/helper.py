"""A process that `--num-processes` starts beside the user's own. The leader sends it the job."""

import sys

from rlpr_lite.backend import import_unsloth
from rlpr_lite.errors import UserError

if __name__ == "__main__":
    backend, folder, kind, *numbers = sys.argv[1:]
    if backend == "unsloth":
        import_unsloth()
    from rlpr_lite.training.launch import joined
    from rlpr_lite.training.start import follow

    try:
        with joined(folder, kind, *map(int, numbers)) as team:
            follow(team)
    except UserError:
        sys.exit(2)  # the leader shows it
