"""An RQ application for a full store. It keeps no finished jobs."""

import os
import sys
from datetime import timedelta

import plan
import redis
from rq import Queue, Retry, Worker, get_current_job

connection = redis.Redis.from_url(os.environ["REDIS_URL"])
queue = Queue(connection=connection)


def job(number: int, _payload: str) -> None:
    if plan.is_flaky(number) and get_current_job().retries_left > 0:
        raise RuntimeError("not yet")
    plan.note("done", number)


def submit(number: int, payload: str) -> None:
    options = {"retry": Retry(max=1, interval=number % 2), "result_ttl": 0, "description": "job"}
    if plan.is_scheduled(number):
        queue.enqueue_in(timedelta(seconds=1), "rq_app.job", number, payload, **options)
    else:
        queue.enqueue("rq_app.job", number, payload, **options)


if __name__ == "__main__":
    if sys.argv[1] == "produce":
        plan.produce(submit)
    else:
        # Imported here, the module need not be imported by each job's process.
        import rq_app  # noqa: F401

        Worker([queue], connection=connection).work(with_scheduler=True, logging_level="WARNING")
