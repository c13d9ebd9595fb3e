"""A worker with a bounded pool, heartbeats for long jobs, and a graceful stop on SIGTERM."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from common import command, connect, handle, parser, say, stop_requested
from redis import Redis, RedisError

QUEUE = "jobs"


class Worker:
    """Runs at most `threads` jobs at a time, each under a lease."""

    def __init__(self, client: Redis, threads: int, lease_ms: int) -> None:
        self.client = client
        self.threads = threads
        self.lease_ms = lease_ms
        self.free_threads = threading.BoundedSemaphore(threads)
        self.receipts: set[str] = set()

    def run(self, stopping: threading.Event) -> None:
        """Claims jobs until `stopping` is set, and then finishes those that it has."""
        threading.Thread(target=self.beat, daemon=True).start()
        with ThreadPoolExecutor(self.threads) as pool:
            while not stopping.is_set():
                # A job is claimed only for a free thread. The rest stay ready for other workers.
                if not self.free_threads.acquire(timeout=1):
                    continue
                if not stopping.is_set() and (claimed := self.claim()):
                    pool.submit(self.do, *claimed)
                else:
                    self.free_threads.release()
            say("stopping")

    def claim(self) -> tuple[str, str] | None:
        """The receipt and the content of the next job, if one comes within a second."""
        terms = ("LEFT", "LEASE", self.lease_ms, "BLOCK", 1000)
        if not (reply := command(self.client, "QCLAIM", 1, QUEUE, *terms)):
            return None
        _queue, receipt, job, _attempt = reply[0]
        self.receipts.add(receipt)
        return receipt, job

    def do(self, receipt: str, job: str) -> None:
        """Does a job and reports how it went."""
        try:
            if not command(self.client, "QACK" if handle(job) else "QNACK", QUEUE, receipt):
                say(f"the lease on {job!r} had ended, so the job may run again")
        except RedisError as error:
            say(f"cannot report on {job!r}: {error}")
        finally:
            self.receipts.discard(receipt)
            self.free_threads.release()

    def beat(self) -> None:
        """Extends the leases three times in each of their terms."""
        while True:
            time.sleep(self.lease_ms / 3000)
            try:
                for receipt in self.receipts.copy():
                    command(self.client, "QEXTEND", QUEUE, receipt, self.lease_ms)
            except RedisError as error:
                say(f"cannot extend the leases: {error}")


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--threads", type=int, default=4)
    arguments.add_argument("--lease-ms", type=int, default=9000)
    options = arguments.parse_args()
    Worker(connect(options.url), options.threads, options.lease_ms).run(stop_requested())
