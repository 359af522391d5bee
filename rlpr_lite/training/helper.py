"""A process that `--num-processes` starts beside the user's own. The leader sends it the job."""

import sys

from rlpr_lite.errors import UserError
from rlpr_lite.training.launch import joined
from rlpr_lite.training.start import follow

if __name__ == "__main__":
    folder, kind, *numbers = sys.argv[1:]
    try:
        with joined(folder, kind, *map(int, numbers)) as team:
            follow(team)
    except UserError:
        sys.exit(2)  # the leader shows it
