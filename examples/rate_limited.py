"""Four workers together call a service five times in any half second, and twice at once at most."""

import time
from concurrent.futures import ThreadPoolExecutor

from common import command, connect, parser, say
from redis import Redis

QUEUE = "calls"


def work(client: Redis, began: float) -> None:
    """Does jobs until none is left. It needs no limiter of its own: its claim just waits."""
    while client.exists(QUEUE):
        reply = command(client, "QCLAIM", 1, QUEUE, "LEFT", "LEASE", 30000, "BLOCK", 200)
        for _queue, receipt, job, _attempt in reply or []:
            # The server's clock counts whole milliseconds.
            say(f"{job} after {(time.time() - began) * 1000 + 1:.0f} ms")
            command(client, "QACK", QUEUE, receipt)


if __name__ == "__main__":
    connection = connect(parser(__doc__).parse_args().url)
    command(connection, "QCONFIG", QUEUE, "RATE", 5, 500, "CONCURRENCY", 2)
    connection.rpush(QUEUE, *(f"call-{number}" for number in range(15)))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [connection] * 4, [time.time()] * 4))
