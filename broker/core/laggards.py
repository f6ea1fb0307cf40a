"""One timer for many short waits.

A call needs a deadline and a watch on its client only if it lasts. Most end within milliseconds, and arming and
cancelling timers of their own would be a noticeable part of their cost.
"""

import asyncio
from collections.abc import Callable

_TICK_SECONDS = 0.04


class Laggards:
    """Calls each callback once, between one and two ticks after `add`, unless it is discarded first."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._new: set[Callable[[], None]] = set()
        self._due: set[Callable[[], None]] = set()
        self._ticking = False

    def add(self, callback: Callable[[], None]) -> None:
        self._new.add(callback)
        if not self._ticking:
            self._wind()

    def discard(self, callback: Callable[[], None]) -> None:
        self._new.discard(callback)
        self._due.discard(callback)

    def _wind(self) -> None:
        self._ticking = True
        self.loop.call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        due, self._due, self._new, self._ticking = self._due, self._new, set(), False
        if self._due:
            self._wind()
        for callback in due:
            callback()
