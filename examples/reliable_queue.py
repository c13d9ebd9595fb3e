"""A reliable queue from plain list commands: workers, and a sweep that clears up after them."""

import threading
import uuid

from common import connect, handle, parser, say, stop_requested
from redis import Redis

QUEUE = "jobs"
FAILED = "jobs:failed"
WORKERS = "jobs:workers"

# One script, so that a worker cannot come back to life between the check and the moves.
REQUEUE = """
local alive, active, queue, workers = unpack(KEYS)
if redis.call('EXISTS', alive) == 1 then return 0 end
local moved = 0
while redis.call('LMOVE', active, queue, 'RIGHT', 'LEFT') do moved = moved + 1 end
redis.call('SREM', workers, ARGV[1])
return moved
"""


def keys_of(worker: str) -> tuple[str, str]:
    """The key that says that a worker is alive, and the list of the jobs that it has taken."""
    return f"jobs:alive:{worker}", f"jobs:active:{worker}"


def work(client: Redis, timeout_ms: int) -> None:
    """Does jobs until it is told to stop."""
    worker = uuid.uuid4().hex
    alive, active = keys_of(worker)
    stopping, stopped = stop_requested(), threading.Event()

    def announce() -> None:
        client.set(alive, 1, px=timeout_ms)
        client.sadd(WORKERS, worker)

    def beat() -> None:
        while not stopped.wait(timeout_ms / 3000):
            announce()

    announce()
    threading.Thread(target=beat, daemon=True).start()
    while not stopping.is_set():
        # A job whose reply was lost is in the list already. The wait is well within the timeout,
        # so that no job arrives in a list that the sweep has forgotten.
        announce()
        job = client.lindex(active, 0) or client.blmove(QUEUE, active, timeout_ms / 3000)  # type: ignore[arg-type]
        if job is None:
            continue
        if handle(str(job)):
            client.lrem(active, 1, str(job))
        else:
            client.lmove(active, FAILED)
    stopped.set()


def sweep(client: Redis, timeout_ms: int) -> None:
    """Puts the jobs of dead workers back at the head of the queue, on a schedule."""
    requeue = client.register_script(REQUEUE)
    stopping = stop_requested()
    while not stopping.wait(timeout_ms / 2000):
        for worker in map(str, client.smembers(WORKERS)):
            if moved := requeue([*keys_of(worker), QUEUE, WORKERS], [worker]):
                say(f"requeued {moved}")


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("role", choices=["work", "sweep"])
    arguments.add_argument("--timeout-ms", type=int, default=9000, help="when a worker is dead")
    options = arguments.parse_args()
    (work if options.role == "work" else sweep)(connect(options.url), options.timeout_ms)
