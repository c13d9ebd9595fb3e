"""Pushes jobs into a bounded queue, waiting for room, and never pushes one twice."""

import json
import uuid

from common import command, connect, parser, say
from redis import Redis, ResponseError

QUEUE = "jobs"


def push(client: Redis, job: str) -> None:
    """Returns once the job is in the queue."""
    # The ID stays the same when the client sends the command again after a lost reply.
    words = ["QPUSH", QUEUE, "RIGHT", "ID", uuid.uuid4().hex, "BLOCK", "1000", "ELEMENTS", job]
    while True:
        try:
            command(client, *words)
            return
        except ResponseError as error:
            if not str(error).startswith("FULL"):
                raise
            say("the queue is full")


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--jobs", type=int, default=100)
    arguments.add_argument("--seconds", type=float, default=0.1, help="how long each job takes")
    options = arguments.parse_args()
    connection = connect(options.url)
    policy = "MAXLEN 10 ATTEMPTS 5 BACKOFF 200 DEADLETTER jobs:dead"
    command(connection, "QCONFIG", QUEUE, *policy.split())
    for number in range(options.jobs):
        push(connection, json.dumps({"name": f"job-{number}", "seconds": options.seconds}))
    say(f"pushed {options.jobs}")
