"""Runs many jobs, here, on local workers or on a Dask cluster, and keeps what has finished."""

from __future__ import annotations

import json
import logging
import multiprocessing
import signal
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from dbnn_ros.jobs.jobs import Job, R
from dbnn_ros.util.atomic import write_atomically
from dbnn_ros.util.errors import BundleError, DbnnError, SettingError

_TRIES = 3
T = TypeVar("T", covariant=True)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Failure:
    """Stands in for the result of a source that could not be done."""

    error: str


class Runnable(Protocol[T]):
    @property
    def source(self) -> str: ...

    def run(self) -> T: ...


def attempt(job: Runnable[T]) -> T | Failure:
    """What is wrong with one source stays with it; what is wrong for all of them is raised."""
    try:
        return job.run()
    except (BundleError, SettingError):
        raise
    except (DbnnError, OSError) as error:
        return Failure(str(error))
    except Exception as error:  # One odd recording must not cost a fleet's run.
        _log.error(f"{job.source} failed", exc_info=error)
        return Failure(repr(error))


def run_jobs(
    jobs: Sequence[Job[R]], store: Path | None, workers: int = 1, scheduler: str | None = None
) -> list[R | Failure]:
    """Results in the jobs' order. Those found in ``store`` are not computed again."""
    files = [store / f"{job.key()}.json" for job in jobs] if store else []
    results: dict[int, R | Failure] = {}
    for index, file in enumerate(files):
        with suppress(OSError, ValueError):
            if jobs[index].is_intact():
                results[index] = json.loads(file.read_text())
    if results:
        _log.info(f"{len(results)} of {len(jobs)} sources are done already")
    todo = {index: job for index, job in enumerate(jobs) if index not in results}
    for index, result in as_finished(todo, workers, scheduler):
        results[index] = result
        # A failed pass, such as out of memory, may go better next time.
        if store and not isinstance(result, Failure) and not result.get("failed_passes"):
            store.mkdir(parents=True, exist_ok=True)
            write_atomically(files[index], json.dumps(result).encode())
        if len(jobs) > 1:
            said = result.error if isinstance(result, Failure) else "done"
            _log.info(f"[{len(results)}/{len(jobs)}] {jobs[index].source}: {said}")
    return [results[index] for index in range(len(jobs))]


def as_finished(
    jobs: Mapping[int, Runnable[T]], workers: int, scheduler: str | None
) -> Iterator[tuple[int, T | Failure]]:
    if scheduler:
        return _on_cluster(jobs, scheduler)
    if workers > 1:
        return _on_workers(jobs, workers)
    return ((index, attempt(job)) for index, job in jobs.items())


def _on_workers(jobs: Mapping[int, Runnable[T]], workers: int) -> Iterator[tuple[int, T | Failure]]:
    """Each worker is a pool of one, since a pool fails as a whole when a process of it dies."""
    waiting, tries = deque(jobs), dict.fromkeys(jobs, 0)
    idle: list[ProcessPoolExecutor] = []
    running: dict[Future[T | Failure], tuple[int, ProcessPoolExecutor]] = {}
    context, others = multiprocessing.get_context("spawn"), set(multiprocessing.active_children())
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                pool = idle.pop() if idle else ProcessPoolExecutor(1, context, _leave_interrupts_to_parent)
                try:
                    future = pool.submit(attempt, jobs[waiting[0]])
                except BrokenProcessPool:  # It died while idle.
                    continue
                running[future] = (waiting.popleft(), pool)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                index, pool = running.pop(future)
                tries[index] += 1
                if not isinstance(future.exception(), BrokenProcessPool):
                    idle.append(pool)
                    yield index, future.result()
                elif tries[index] < _TRIES:
                    _log.warning(f"the worker on {jobs[index].source} died; starting it again")
                    waiting.append(index)
                else:
                    yield index, Failure(f"its worker died {_TRIES} times")
    finally:
        for pool in idle:
            pool.shutdown()
        for child in set(multiprocessing.active_children()) - others:
            child.terminate()
        for _, pool in running.values():
            pool.shutdown()


def _leave_interrupts_to_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _on_cluster(jobs: Mapping[int, Runnable[T]], scheduler: str) -> Iterator[tuple[int, T | Failure]]:
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise DbnnError("--scheduler needs: pip install 'dask[distributed]'") from error
    try:
        client = Client(scheduler, timeout=15)
    except (OSError, ValueError) as error:
        raise DbnnError(f"cannot reach the Dask scheduler at {scheduler}: {error}") from error
    with client:
        if not client.nthreads():
            _log.warning(f"the scheduler at {scheduler} has no workers yet; waiting for one")
        futures = {client.submit(attempt, job, pure=False): index for index, job in jobs.items()}
        suspects = []
        for future in as_completed(futures):
            try:
                yield futures[future], future.result()
            except KilledWorker:
                suspects.append(futures[future])
        # Dask blames every task that a dying worker had in hand. So each is tried again alone.
        for index in suspects:
            try:
                yield index, client.submit(attempt, jobs[index], pure=False).result()
            except KilledWorker:
                yield index, Failure("every worker that took it died")
