"""Running other programs from a test: finding them, waiting for them and ending them."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest


def missing(reason):
    """Skip the test for want of a program. CI installs them all, so there it fails instead."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def free_port():
    """Left in TIME_WAIT, so that for a minute the kernel gives it to nobody else. A server can still listen on it."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=90):
    """Poll until `condition()` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.03)
    return found


class Program:
    """A started program, with its output going to a log file."""

    def __init__(self, process, log):
        self.process, self.log = process, log

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for(self, condition, what):
        """As `wait_for`, but fails with the program's output as soon as it exits."""

        def check():
            assert self.process.poll() is None, f"exited before {what}:\n{self.output}"
            return condition()

        return wait_for(check, what)

    def stop(self, how=signal.SIGTERM):
        """Signal the program alone, and return its exit status."""
        self.process.send_signal(how)
        return self.process.wait(60)


@contextmanager
def running(command, log, **options):
    """Run a program in a process group of its own, and end that group afterwards."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield Program(process, log)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
