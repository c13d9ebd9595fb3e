"""An RQ application with a long backlog. See suite/large_backlogs.rs for the plan of a test."""

import hashlib
import os
import sys

import redis
from rq import Queue, SimpleWorker

JOB_COUNT, JOB_BYTES = int(os.environ["JOB_COUNT"]), int(os.environ["JOB_BYTES"])
connection = redis.Redis.from_url(os.environ["REDIS_URL"])
queue = Queue(connection=connection)


def payload(number: int) -> bytes:
    return hashlib.shake_128(str(number).encode()).digest(JOB_BYTES)


def check(number: int, data: bytes) -> None:
    print(number if data == payload(number) else "damaged", flush=True)


def submit() -> None:
    for first in range(0, JOB_COUNT, 20):
        queue.enqueue_many(
            # Long names make a short backlog outgrow memory.
            Queue.prepare_data(
                "rq_app.check",
                (number, payload(number)),
                job_id=payload(number)[:500].hex(),
                result_ttl=0,
            )
            for number in range(first, min(first + 20, JOB_COUNT))
        )


class PromptWorker(SimpleWorker):
    def unsubscribe(self) -> None:
        """RQ's own waits a minute for its thread if the server answers before that is stopped."""


def work() -> None:
    PromptWorker([queue], connection=connection).work(burst=True, logging_level="ERROR")


if __name__ == "__main__":
    {"submit": submit, "work": work}[sys.argv[1]]()
