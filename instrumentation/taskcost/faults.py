"""A fault of ours never reaches the application: it is counted, and logged the first time."""

import logging
from collections import Counter

logger = logging.getLogger("taskcost")

counts: Counter[str] = Counter()
_warned: set[str] = set()


def note(doing: str) -> None:
    """Call from an `except Exception` block."""
    counts[doing] += 1
    if counts[doing] == 1:
        logger.exception("taskcost failed while %s. The application is not affected, but spend may be missed.", doing)


def warn_once(topic: str, message: str) -> None:
    """For trouble outside our code, such as a full disk or a changed SDK."""
    if topic not in _warned:
        _warned.add(topic)
        logger.warning("taskcost: %s", message)
