"""Helps with a misspelled name. The name and the valid ones go in, and the nearest come out."""

from __future__ import annotations

from collections.abc import Iterable

_MOST_MATCHES = 4
_LONGEST_NAME = 200  # Comparing takes quadratic time, and no valid name is this long.


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """Returns a question that lists the near matches, or "" if there is none."""
    import difflib  # Only an error needs it.

    by_lower_case = {choice.casefold(): choice for choice in sorted(choices)}
    typed = name.strip().casefold()[:_LONGEST_NAME]
    # A part of a name, such as 310P, is too unlike the whole for difflib.
    containing = [choice for choice in by_lower_case if len(typed) > 2 and typed in choice]
    similar = difflib.get_close_matches(typed, by_lower_case, _MOST_MATCHES)
    nearest = list(dict.fromkeys([*sorted(containing, key=len), *similar]))[:_MOST_MATCHES]
    listed = " or ".join(repr(by_lower_case[choice]) for choice in nearest)
    return f"Did you mean {listed}?" if nearest else ""
