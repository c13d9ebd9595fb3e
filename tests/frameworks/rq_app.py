"""An RQ application."""

import os
import sys
import time
from datetime import timedelta

import gate
import redis
from redis.backoff import ConstantBackoff
from rq import Queue, Retry, Worker, get_current_job
from rq.job import Job

# Without retries, RQ's scheduler exits when it finds the server gone, whichever server that is.
RETRY = redis.retry.Retry(ConstantBackoff(0.1), retries=-1)
if ports := os.environ.get("SENTINEL_PORTS"):
    sentinels = redis.Sentinel(
        [("127.0.0.1", int(port)) for port in ports.split(",")],
        sentinel_kwargs={"retry": redis.retry.Retry(ConstantBackoff(0), retries=0)},
    )
    connection = sentinels.master_for("mymaster", retry=RETRY)
else:
    connection = redis.Redis.from_url(os.environ["REDIS_URL"], retry=RETRY)
queue = Queue(connection=connection)
LARGE = os.urandom(100_000)


def is_due(due: float) -> bool:
    return time.time() >= due


def flaky() -> int:
    job = get_current_job()
    job.meta["attempts"] = job.meta.get("attempts", 0) + 1
    job.save_meta()
    if job.meta["attempts"] < 3:
        raise RuntimeError("not yet")
    return job.meta["attempts"]


def broken() -> None:
    raise ValueError("no luck")


def add_one_to_dependency() -> int:
    return get_current_job().dependency.return_value() + 1


def submit() -> None:
    first = queue.enqueue(pow, 12, 2, job_id="result")
    queue.enqueue("rq_app.broken", job_id="failure")
    held = queue.enqueue("gate.pass_gate", job_id="gate")
    queue.enqueue(len, LARGE, job_id="large")
    queue.enqueue("rq_app.flaky", retry=Retry(max=3, interval=[0, 1]), job_id="retries")
    queue.enqueue("rq_app.add_one_to_dependency", depends_on=[first, held], job_id="dependent")
    # RQ keeps due times in whole seconds.
    due = int(time.time()) + 3
    queue.enqueue_in(timedelta(seconds=3), "rq_app.is_due", due, job_id="scheduled")


def work() -> None:
    Worker([queue], connection=connection).work(with_scheduler=True)


def report() -> None:
    gate.wait_until(lambda: queue.finished_job_registry.count == 6)
    for name in ["result", "large", "retries", "dependent", "scheduled"]:
        print(f"{name}: {Job.fetch(name, connection).return_value()!r}")
    for name in queue.failed_job_registry.get_job_ids():
        print(f"{name}: {Job.fetch(name, connection).latest_result().exc_string.splitlines()[-1]}")
    print("left:", queue.count + queue.scheduled_job_registry.count)
    print("workers:", Worker.count(queue=queue))


if __name__ == "__main__":
    {"submit": submit, "work": work, "report": report}[sys.argv[1]]()
