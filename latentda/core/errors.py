"""The one exception for mistakes that a user can mend."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the file, the place and the mend; the command line prints it alone."""


def abridged(names: Iterable[str], most: int = 20) -> str:
    """Names for a message. A table may have thousands."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def require_known(kind: str, names: Iterable[str], choices: Iterable[str], where: str = "") -> None:
    """Refuse the first of `names` that is not among `choices`, suggesting the nearest."""
    choices = dict.fromkeys(choices)
    for name in names:
        if name not in choices:
            nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
            hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
            place = f"{where}: " if where else ""
            raise InputError(f"{place}unknown {kind} '{name}'.{hint} Choose from: {abridged(choices, 40)}.")


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise InputError(f"seed is {seed}. Give a whole number from 0 to {2**32 - 1}.")
