"""What the examples share: their command line, their connection and their pretend work."""

import argparse
import json
import signal
import sys
import threading
import time
from typing import Any

from redis import Redis
from redis.backoff import ExponentialWithJitterBackoff
from redis.retry import Retry


def parser(description: str | None) -> argparse.ArgumentParser:
    """A command line that starts with the server's URL."""
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("url", help="the server, as in redis://127.0.0.1:6379")
    return arguments


def connect(url: str) -> Redis:
    """A client that rides out a restart of the server by sending its command again."""
    retry = Retry(ExponentialWithJitterBackoff(cap=1, base=0.05), retries=60)
    return Redis.from_url(url, decode_responses=True, protocol=3, retry=retry)


def command(client: Redis, *words: str | int) -> Any:  # noqa: ANN401
    """Sends a command for which the client has no method."""
    return client.execute_command(*words)  # type: ignore[no-untyped-call]


def stop_requested() -> threading.Event:
    """An event that SIGTERM and Ctrl-C set."""
    event = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: event.set())
    return event


def say(line: str) -> None:
    """Prints a line in one piece, whichever thread calls."""
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


def handle(job: str) -> bool:
    """Does a job such as {"name": "mail-1", "seconds": 0.5}, and says whether that worked."""
    try:
        fields = json.loads(job)
        say(f"started {fields['name']!r}")
        time.sleep(fields.get("seconds", 0))
    except Exception as error:  # noqa: BLE001 (no job may take its worker down)
        say(f"failed {job!r}: {error!r}")
        return False
    say(f"finished {fields['name']!r}")
    return True
