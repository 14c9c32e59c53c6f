"""Real DataLoader workers that carry out tasks on their own copies of the dataset."""

import pickle
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
from torch.utils.data import DataLoader, get_worker_info

from . import private_memory, sandbox
from .errors import describe

Task = Callable[[Any], Any]


class Failure(Exception):
    """The user's code raised, or killed its process."""

    def __init__(self, activity: str, error: str) -> None:
        super().__init__(activity, error)
        self.activity, self.error = activity, error


def attempt(task: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return task(*arguments)
    except (Exception, SystemExit) as error:
        raise Failure(sandbox.activity, describe(error)) from None


class Crew:
    """The workers start with the first task, and stay. With `pack` they are spawned, else forked."""

    def __init__(
        self,
        reader: Any,
        size: int,
        generator: Any,
        pack: Callable[[Any], bytes] | None,
        idle: bool = False,
    ) -> None:
        self._tasks: list[Task] = []
        self._size, self._extra_seconds = size, sandbox.START_SECONDS if pack else 0
        self._loader: Any = DataLoader(
            _Hands(reader, pack, idle),  # type: ignore[arg-type]
            batch_size=None,
            sampler=self._tasks,
            num_workers=size,
            persistent_workers=True,
            multiprocessing_context="spawn" if pack else "fork",
            generator=generator,
        )

    def begin(self, task: Task) -> Iterator[Any]:
        """Give every worker the task at once. The results are waited for only as they are taken."""
        sandbox.pulse("starting workers", self._extra_seconds)
        self._tasks[:] = [task] * self._size
        return self._results(iter(self._loader))

    def _results(self, running: Iterator[bytes]) -> Iterator[Any]:
        sandbox.pulse("waiting for a worker", self._extra_seconds)
        try:
            results = [pickle.loads(result) for result in running]
        except RuntimeError as error:  # a worker has died
            raise Failure("reading in a worker", describe(error)) from None
        self._extra_seconds = 0
        for result in results:
            if isinstance(result, Failure):
                raise result
            yield result

    def run(self, task: Task) -> list[Any]:
        return list(self.begin(task))


class _Hands:
    """A dataset whose keys are tasks. It unpacks the user's own one late, so that it can report a failure."""

    def __init__(self, reader: Any, pack: Callable[[Any], bytes] | None, idle: bool) -> None:
        self.reader, self.pack, self.ready, self.channel = reader, pack, idle, sandbox.channel

    def __getstate__(self) -> dict[str, Any]:
        assert self.pack is not None
        return vars(self) | {"reader": self.pack(self.reader), "pack": None}

    def __getitem__(self, task: Task) -> bytes:
        if self.channel is not None:
            sandbox.connect(self.channel)
            self.channel = None
        try:
            return cloudpickle.dumps(attempt(self._do, task))
        except Failure as failure:
            return pickle.dumps(failure)

    def _do(self, task: Task) -> Any:
        if isinstance(self.reader, bytes):
            sandbox.pulse("receiving the dataset", sandbox.START_SECONDS)
            private_memory.guard_new_maps()
            self.reader = pickle.loads(self.reader)
        if not self.ready:
            self.ready = True
            info: Any = get_worker_info()
            object.__setattr__(info, "dataset", self.reader.dataset)  # the record is frozen
            if self.reader.worker_init_fn is not None:
                sandbox.pulse("running worker_init_fn")
                self.reader.worker_init_fn(info.id)
        return task(self.reader)
