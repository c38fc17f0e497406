"""Barriers, errors and SIGTERM, shared between the processes of a `jax.distributed` job."""

import contextlib
import itertools
import json
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax

_ROUNDS = itertools.count()
_STOP = "jaxssp/stop"


class Terminated(SystemExit):
    """This process, or another of its job, was sent SIGTERM."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


def _client() -> Any:
    """Return JAX's private client of the key-value store that all processes of the job share.

    No public call will do: JAX's barriers are device collectives, which time out while a slower
    host still works. Nor will files in the shared folder, since a host that cannot reach or write
    that folder could not say so, and the others would wait.
    """
    from jax._src.distributed import global_state

    return global_state.client


@contextlib.contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """Make SIGTERM raise `Terminated` here, and ask the other processes to stop.

    A handler that the caller set in Python is left alone. The one that `jax.distributed` installs
    is invisible to Python, and so is replaced.
    """

    def stop(*_: Any) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm may send it again.
        if jax.process_count() > 1:
            _client().key_value_set(_STOP, "", allow_overwrite=True)
        raise Terminated

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is stop:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def stop_if_asked() -> None:
    """Raise `Terminated` if any process of the job was sent SIGTERM."""
    if jax.process_count() > 1:
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # The key is not there.
            _client().key_value_try_get(_STOP)
            raise Terminated


def on_all(action: Callable[[], Any]) -> list[Any]:
    """Call `action` in every process, wait for all, and return their JSON answers in order.

    If `action` raises in one process, this raises in all of them, so that none is left waiting.
    """
    if jax.process_count() == 1:
        return [action()]
    client, topic = _client(), f"jaxssp/{next(_ROUNDS)}"
    failure, message = None, {}
    try:
        message["answer"] = action()
    except Exception as error:
        failure = error
        message["error"] = str(error)
    client.key_value_set(f"{topic}/{jax.process_index()}", json.dumps(message))
    messages = [_wait(client, f"{topic}/{process}") for process in range(jax.process_count())]
    if failure is not None:
        raise failure
    for process, message in enumerate(messages):
        if "error" in message:
            raise ValueError(f"process {process} stopped: {message['error']}")
    return [message["answer"] for message in messages]


def on_leader(action: Callable[[], Any]) -> Any:
    """Call `action` in process 0, and return its answer everywhere."""
    return on_all(action if jax.process_index() == 0 else lambda: None)[0]


def _wait(client: Any, key: str) -> dict[str, Any]:
    while True:  # Short waits keep Ctrl-C alive. If a process dies, JAX ends the others.
        try:
            return json.loads(client.blocking_key_value_get(key, 2000))
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise
        stop_if_asked()
