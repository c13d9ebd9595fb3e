"""A Celery application for a full store, with the framework's default acknowledgements."""

import os
import sys

import plan
from celery import Celery, Task

app = Celery("celery_app", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
# A result is a key of its own, and can take as much of the disk as a tiny job.
app.conf.task_ignore_result = max(plan.SIZES) < 1000
if plan.PRODUCERS > 1:
    # Each job and each retry then comes on a connection of its own.
    app.conf.broker_pool_limit = None


@app.task(name="job", bind=True)
def job(task: Task, number: int, _payload: str) -> int:
    if plan.is_flaky(number) and task.request.retries == 0:
        raise task.retry(countdown=0.1)
    plan.note("done", number)
    return number


def submit(number: int, payload: str) -> None:
    job.apply_async([number, payload], countdown=1 if plan.is_scheduled(number) else None)


if __name__ == "__main__":
    if sys.argv[1] == "produce":
        plan.produce(submit)
    else:
        app.worker_main(["worker", "--concurrency=2", "--loglevel=warning"])
