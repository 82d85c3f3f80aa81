"""Shares work between the processes that `accelerate launch` or `torchrun` started."""

import atexit
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object

from skimqa.engine.precision import resolve_device


@dataclass(frozen=True)
class Team:
    """One process's place among them. All must make the same calls, in the same order."""

    index: int = 0
    size: int = 1

    @classmethod
    def launched(cls, device: str | None = None) -> "Team":
        """Call this before loading a model: it makes "cuda" mean this process's own GPU."""
        state = PartialState(cpu=resolve_device(device).type == "cpu")
        if state.num_processes > 1:
            atexit.register(state.destroy_process_group)
        return cls(state.process_index, state.num_processes)

    @property
    def leads(self) -> bool:
        """The leader alone writes and prints."""
        return self.index == 0

    def each[Outcome](self, work: Callable[[], Outcome]) -> list[Outcome]:
        """Every process's outcome. Bad input in one is raised in all, so that none waits."""
        if self.size == 1:
            return [work()]
        try:
            own: Any = work()
        except (ValueError, OSError) as error:
            own = error
        outcomes: list[Outcome] = gather_object([own])
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return outcomes

    def lead[Outcome](self, work: Callable[[], Outcome]) -> Outcome:
        """The leader works, and all get its outcome."""
        outcome: Any = self.each(lambda: work() if self.leads else None)[0]
        return outcome  # type: ignore[no-any-return]

    def map[Task, Outcome](
        self, work: Callable[[Task], Outcome], tasks: Iterable[Task]
    ) -> Iterator[tuple[Task, Outcome]]:
        """Each task with its outcome, in order. One task a process is held at a time."""
        tasks = iter(tasks)
        while dealt := list(islice(tasks, self.size)):
            own: Any = partial(work, dealt[self.index]) if self.index < len(dealt) else list
            yield from zip(dealt, self.each(own), strict=False)


ALONE = Team()
