"""The one exception that users are meant to see."""


class UserError(Exception):
    """A mistake that the user can mend. The message names cause and remedy in a line or two."""


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only CUDA has an exception of its own for it."""
    return "out of memory" in str(error) or "can't allocate memory" in str(error)
