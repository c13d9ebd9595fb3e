"""A member of a consumer group, which also takes over what dead members left."""

import uuid
from typing import Any

from common import connect, handle, parser, say, stop_requested
from redis import Redis, ResponseError

STREAM = "tasks"
GROUP = "crew"
DEAD = "tasks:dead"
DELIVERIES_MAX = 3


def create_group(client: Redis) -> None:
    """Makes the stream and the group, unless another member has."""
    try:
        client.xgroup_create(STREAM, GROUP, id="0", mkstream=True)
    except ResponseError as error:
        if not str(error).startswith("BUSYGROUP"):
            raise


def work(client: Redis, idle_ms: int) -> None:
    """Does jobs until it is told to stop."""
    consumer, stopping = uuid.uuid4().hex, stop_requested()
    while not stopping.is_set():
        reply: Any = client.xreadgroup(
            GROUP, consumer, {STREAM: ">"}, count=1, block=1000, claim_min_idle_time=idle_ms
        )
        for entry_id, fields, _idle_ms, earlier_deliveries in reply[STREAM][0] if reply else []:
            job = fields.get("job", "")
            if earlier_deliveries >= DELIVERIES_MAX:
                say(f"giving up on {job!r}")
                transaction = client.pipeline()
                transaction.rpush(DEAD, job)
                transaction.xackdel(STREAM, GROUP, entry_id, ref_policy="ACKED")
                transaction.execute()
            elif handle(job):
                # The entry goes once every group has acknowledged it.
                client.xackdel(STREAM, GROUP, entry_id, ref_policy="ACKED")
            else:
                client.xnack(STREAM, GROUP, "FAIL", entry_id)

    # Removing a consumer would drop what it holds, and it may hold an entry whose reply was lost.
    if not client.xpending_range(STREAM, GROUP, "-", "+", 1, consumer):
        client.xgroup_delconsumer(STREAM, GROUP, consumer)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--idle-ms", type=int, default=30_000, help="longer than any job takes")
    options = arguments.parse_args()
    connection = connect(options.url)
    create_group(connection)
    work(connection, options.idle_ms)
