"""Four workers do each customer's jobs one at a time and in order, and customers take turns."""

import time
from concurrent.futures import ThreadPoolExecutor

from common import command, connect, parser, say
from redis import Redis

QUEUE = "orders"


def work(client: Redis) -> None:
    """Does jobs until none is left."""
    while unfinished(client):
        reply = command(client, "QCLAIM", 1, QUEUE, "LEFT", "LEASE", 30000, "BLOCK", 200)
        for _queue, receipt, job, attempt in reply or []:
            time.sleep(0.01)
            # No later job of this customer starts until this one has been tried again.
            fails = job == "acme-3" and attempt == 1
            say(f"{'failed' if fails else 'finished'} {job}")
            command(client, "QNACK" if fails else "QACK", QUEUE, receipt)


def unfinished(client: Redis) -> bool:
    """Whether any job is ready, running or due for a retry. A waiting one is behind such a job."""
    info = command(client, "QINFO", QUEUE)
    return any(info[state] for state in ("ready", "leased", "delayed"))


if __name__ == "__main__":
    connection = connect(parser(__doc__).parse_args().url)
    command(connection, "QCONFIG", QUEUE, "BACKOFF", 50)
    # The small customers come last, and still do not wait for the large one's backlog.
    for customer, count in (("acme", 20), ("globex", 2), ("initech", 2)):
        jobs = (f"{customer}-{number + 1}" for number in range(count))
        command(connection, "QPUSH", QUEUE, "RIGHT", "GROUP", customer, "ELEMENTS", *jobs)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [connection] * 4))
