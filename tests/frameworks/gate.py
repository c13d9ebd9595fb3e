"""What the Celery and RQ applications share. See suite/frameworks.rs for the plan of a test."""

import time
from collections.abc import Callable
from pathlib import Path


def wait_until(condition: Callable[[], object]) -> None:
    """Polls for ever: the test that started this process gives up."""
    while not condition():
        time.sleep(0.05)


def pass_gate() -> None:
    """Holds the worker inside a job until the test lets it go on."""
    Path("gate-reached").touch()
    wait_until(Path("gate-open").exists)
