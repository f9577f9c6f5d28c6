"""Use a Dask cluster as an executor."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pkgutil import resolve_name
from threading import Event, Thread

lazy from distributed import Client, KilledWorker
lazy from distributed.client import ClosedClientError
lazy from distributed.comm.core import CommClosedError

import qcog
from qcog.errors import InputError, QcogError

CONNECT_TIMEOUT = 3  # seconds for the scheduler to answer
WORKER_TIMEOUT = 30  # seconds for a replacement to join after the last worker is lost
_POLL_INTERVAL = 0.5  # seconds

logger = logging.getLogger(__name__)


@contextmanager
def connect_cluster(address: str) -> Iterator[Executor]:
    """Yield an executor on the scheduler at `address`. Dask reruns a lost worker's tasks."""
    if not isinstance(address, str) or ":" not in address:
        raise InputError(f"--scheduler is an address such as tcp://HOST:8786, found {address!r}.")
    if not find_spec("distributed"):
        raise InputError('--scheduler needs Dask: in the clone, run pip install ".[cluster]".')

    try:
        client = Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError, TypeError, OverflowError) as error:
        tls_advice = " Check the TLS certificates in Dask's configuration." * ("tls:" in address)
        raise InputError(
            f"No Dask scheduler answered at {address}.{tls_advice} "
            "Start one with `dask scheduler`, or leave out --scheduler to use this machine."
        ) from error
    with client:
        executor = client.get_executor(pure=False)
        is_finished, has_no_workers = Event(), Event()
        try:
            _validate_versions(client, address)
            arguments = client, executor, is_finished, has_no_workers
            Thread(target=_monitor_workers, args=arguments, daemon=True).start()
            yield executor
        except Exception as error:
            if has_no_workers.is_set() and isinstance(error, CancelledError | RuntimeError):
                cause = f"lost its last worker, and none joined within {WORKER_TIMEOUT:g} seconds"
            elif isinstance(
                error, KilledWorker | CancelledError | ClosedClientError | CommClosedError
            ):
                cause = "stopped before the work was done"
            elif isinstance(error, ModuleNotFoundError) and error.name == "qcog":
                cause = "gained a worker that does not have qcog"
            else:
                raise
            raise QcogError(
                f"The cluster at {address} {cause}; see its logs. "
                "With --out, the same command resumes."
            ) from error
        finally:
            is_finished.set()


def _validate_versions(client: Client, address: str) -> None:
    """Wait for a worker, and raise InputError unless every node has this version of qcog."""

    def validate_version(role: str, version: object) -> None:
        if version != qcog.__version__:
            raise InputError(
                f"The {role} at {address} needs qcog {qcog.__version__}, but has "
                f"{version if isinstance(version, str) else 'none'}. Install it there."
            )

    try:  # the scheduler unpickles each task, so it needs qcog too
        scheduler_version = client.run_on_scheduler(resolve_name, "qcog:__version__")
    except ImportError, AttributeError:
        scheduler_version = None
    validate_version("scheduler", scheduler_version)
    if not client.nthreads():
        logger.info("The scheduler at %s has no workers yet. Waiting for one.", address)
        client.wait_for_workers(1)
    for worker, version in client.run(resolve_name, "qcog:__version__", on_error="return").items():
        validate_version(f"worker {worker} of the cluster", version)


def _monitor_workers(
    client: Client, executor: Executor, is_finished: Event, has_no_workers: Event
) -> None:
    """Cancel every task once the cluster has had no worker for `WORKER_TIMEOUT` seconds."""
    last_seen_time = time.monotonic()
    # A failure of the connection itself reaches the main thread through its futures.
    with suppress(Exception):
        while not is_finished.wait(_POLL_INTERVAL):
            if client.nthreads():
                last_seen_time = time.monotonic()
            elif time.monotonic() - last_seen_time > WORKER_TIMEOUT:
                has_no_workers.set()
                executor.shutdown(wait=False)
                return
