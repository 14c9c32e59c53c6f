"""Real DataLoader workers that carry out tasks on their own copies of the dataset."""

import pickle
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import cloudpickle
import torch
from torch.utils.data import DataLoader, get_worker_info

from .._observed import init_worker
from . import private_memory, sandbox
from .errors import TaskError, describe


class Payload(Protocol):
    """What every worker gets its own copy of, and passes to each task."""

    dataset: Any
    worker_init_fn: Callable[[int], None] | None


Task = Callable[[Any], Any]  # its argument is the worker's payload
Dumps = Callable[[Payload], bytes]


def run_task(task: Callable[..., Any], *arguments: Any) -> Any:
    """Call `task` in this process, and turn whatever it raises into a `TaskError`."""
    try:
        return task(*arguments)
    except (Exception, SystemExit) as error:
        is_users = True
        for frame, _ in traceback.walk_tb(error.__traceback__):
            package = frame.f_globals.get("__package__") or ""
            if package.startswith("course_utils.diagnose") and package != __package__:
                is_users = "__calls_user_code__" in frame.f_globals
        raise TaskError(sandbox.activity, describe(error), is_users) from None


class WorkerPool:
    """Workers that start with the first task and stay for later ones. Use it inside the sandbox.

    With `dumps`, which pickles the payload, they are spawned. Without it they are forked. With `skip_init`,
    they do not run the payload's `worker_init_fn`.
    """

    def __init__(
        self,
        payload: Payload,
        size: int,
        generator: torch.Generator | None,
        dumps: Dumps | None,
        skip_init: bool = False,
    ) -> None:
        self._tasks: list[Task] = []
        self._size = size
        self._start_seconds = sandbox.START_SECONDS if dumps else 0
        dataset = _TaskDataset(payload, dumps, skip_init)
        self._loader: Any = DataLoader(
            dataset,  # type: ignore[arg-type]
            batch_size=None,
            sampler=_Keys(self._tasks, dataset.unsent),
            num_workers=size,
            persistent_workers=True,
            multiprocessing_context="spawn" if dumps else "fork",
            generator=generator,
        )

    def run(self, task: Task, ids: range | None = None) -> list[Any]:
        """Run the task in the workers with these ids, or in all of them, and return their results."""
        ids = ids or range(self._size)
        sandbox.report_activity("starting workers", self._start_seconds)
        self._tasks[:] = [task if number in ids else id for number in range(self._size)]  # `id` does no work
        try:
            results = [pickle.loads(result) for result in self._loader]
        except RuntimeError as error:  # a worker has died
            raise TaskError("reading in a worker", describe(error)) from None
        self._start_seconds = 0
        for result in results:
            if isinstance(result, TaskError):
                raise TaskError(*result.args)  # a copy, or a cycle would keep the workers alive
        return [results[number] for number in ids]


@dataclass
class _Keys:
    """The sampler, which gives each worker its task, and a spawned one its payload along with the first.

    Starting a process blocks until it has taken what it is sent, so large payloads would make the workers
    import torch one after another.
    """

    tasks: list[Task]
    unsent: list[bytes]

    def __iter__(self) -> Iterator[tuple[Task, bytes | None]]:
        for task in self.tasks:
            yield task, self.unsent.pop(0) if self.unsent else None


class _TaskDataset:
    """A dataset whose keys are tasks, and whose items are their pickled results.

    The payload is unpickled and initialised with the first task, not when the worker starts. A failure then
    comes back as a `TaskError` and does not kill the worker.
    """

    def __init__(self, payload: Payload, dumps: Dumps | None, skip_init: bool) -> None:
        self.payload: Payload | bytes = payload
        self.dumps = dumps
        self.unsent: list[bytes] = []
        self.needs_init = not skip_init
        self.channel = sandbox.channel

    def __getstate__(self) -> dict[str, Any]:
        assert self.dumps is not None and not isinstance(self.payload, bytes)
        self.unsent.append(self.dumps(self.payload))  # locks and shared memory can be pickled only now
        return vars(self) | {"payload": b"", "dumps": None, "unsent": []}

    def __getitem__(self, key: tuple[Task, bytes | None]) -> bytes:
        task, pickled = key
        if pickled is not None:
            self.payload = pickled
        if self.channel is not None:
            sandbox.connect(self.channel)
            self.channel = None
        try:
            return cloudpickle.dumps(run_task(self._prepare_and_run, task))
        except TaskError as error:
            return pickle.dumps(error)

    def _prepare_and_run(self, task: Task) -> Any:
        payload = self._unpickled_payload()
        if self.needs_init:
            self.needs_init = False
            if payload.worker_init_fn is not None:
                sandbox.report_activity("running worker_init_fn")
            info: Any = get_worker_info()
            init_worker(payload.dataset, payload.worker_init_fn, info.id)
        return task(payload)

    def _unpickled_payload(self) -> Payload:
        if not isinstance(self.payload, bytes):
            return self.payload
        sandbox.report_activity("receiving the dataset", sandbox.START_SECONDS)
        private_memory.guard_new_mappings()
        payload: Payload = pickle.loads(self.payload)
        self.payload = payload
        return payload
