"""How long a call of `FunctionPool.run` waits for others with which it can share an array."""

_LONE_AFTER = 0.5
_QUIET = 0.1
_LONGEST = 2


def is_lone(now: float, previous_call_at: float) -> bool:
    """Whether a call is no part of a burst, as far as can be known yet. It then does not wait."""
    return now - previous_call_at >= _LONE_AFTER


def departure(first_call_at: float, last_call_at: float) -> float:
    """When the calls of a burst leave, unless another comes."""
    return min(last_call_at + _QUIET, first_call_at + _LONGEST)
