"""Ending a block from outside, without ending its task."""

import asyncio
from types import TracebackType
from typing import Self


class Interruptible:
    """A block that `interrupt` ends quietly, where any other cancellation passes through."""

    __slots__ = ("_cancelling", "_interrupted", "_task", "loop")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop, self._interrupted = loop, False

    def __enter__(self) -> Self:
        self._task = asyncio.current_task(self.loop)
        self._cancelling = self._task.cancelling() if self._task else 0
        return self

    def __exit__(self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> bool:
        task, self._task = self._task, None
        ours = self._interrupted and task is not None and task.uncancel() <= self._cancelling
        return ours and kind is asyncio.CancelledError

    def interrupt(self) -> None:
        if self._task and not self._interrupted:
            self._interrupted = True
            self._task.cancel()
