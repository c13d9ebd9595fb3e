"""A Celery application with the server as broker and result backend."""

import os
import signal
import sys
import time
from pathlib import Path

import gate
from celery import Celery, Task, chord

URL, TRANSPORT = os.environ["REDIS_URL"], {}
if ports := os.environ.get("SENTINEL_PORTS"):
    URL = ";".join(f"sentinel://127.0.0.1:{port}" for port in ports.split(","))
    TRANSPORT = {"master_name": "mymaster"}

app = Celery("celery_app", broker=URL, backend=URL)
app.conf.update(
    broker_transport_options=TRANSPORT,
    result_backend_transport_options=TRANSPORT,
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    worker_prefetch_multiplier=1,
    result_backend_always_retry=True,
)


@app.task(name="hold")
def hold() -> str:
    gate.pass_gate()
    return "passed"


@app.task(name="square")
def square(number: int) -> int:
    return number * number


@app.task(name="total")
def total(numbers: list[int]) -> int:
    return sum(numbers)


@app.task(name="echo")
def echo(text: str) -> str:
    return text


@app.task(name="is_due")
def is_due(due: float) -> bool:
    return time.time() >= due


@app.task(name="flaky", bind=True, max_retries=3)
def flaky(task: Task) -> int:
    if task.request.retries < 2:
        raise task.retry(countdown=0.1)
    return task.request.retries


@app.task(name="broken")
def broken() -> None:
    raise ValueError("no luck")


@app.task(name="die_once")
def die_once() -> str:
    """Only a late acknowledgement brings this job back."""
    if not Path("died").exists():
        Path("died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return "redelivered"


LARGE = "0123456789" * 20_000


def submit() -> None:
    square.apply_async([12], task_id="result")
    # Half of the chord runs before the gate, so the server holds its partial count.
    header = [square.s(n) for n in range(5)] + [hold.si() | square.si(5)]
    chord(header + [square.s(n) for n in range(6, 10)], total.s().set(task_id="chord"))()
    echo.apply_async([LARGE], task_id="large")
    is_due.apply_async([time.time() + 3], countdown=3, task_id="countdown")
    flaky.apply_async(task_id="retries")
    broken.apply_async(task_id="failure")
    die_once.apply_async(task_id="late ack")


def work() -> None:
    app.worker_main(["worker", "--concurrency=1", "--task-events", "--loglevel=info"])


def report() -> None:
    for name in ["result", "chord", "countdown", "retries", "failure", "late ack"]:
        print(f"{name}: {app.AsyncResult(name).get(propagate=False)!r}")
    print("large:", app.AsyncResult("large").get() == LARGE)
    gate.wait_until(lambda: app.control.ping(limit=1))
    print("remote control: answered")


if __name__ == "__main__":
    {"submit": submit, "work": work, "report": report}[sys.argv[1]]()
