"""A job that always fails is set aside with its reason, mended, and sent back."""

import json

from common import command, connect, parser, say
from redis import Redis

QUEUE = "mail"
DEAD = "mail:dead"


def work(client: Redis) -> None:
    """Makes one attempt at the next job, and tells the server why if it fails."""
    reply = command(client, "QCLAIM", 1, QUEUE, "LEFT", "LEASE", 30000, "BLOCK", 0)
    _queue, receipt, job, attempt = reply[0]
    try:
        json.loads(job)["to"]
    except KeyError as error:
        say(f"attempt {attempt} failed: {job}")
        command(client, "QNACK", QUEUE, receipt, "REASON", repr(error))
    else:
        say(f"done: {job}")
        command(client, "QACK", QUEUE, receipt)


if __name__ == "__main__":
    connection = connect(parser(__doc__).parse_args().url)
    policy = f"ATTEMPTS 3 BACKOFF 50 MAXBACKOFF 1000 DEADLETTER {DEAD}"
    command(connection, "QCONFIG", QUEUE, *policy.split())
    connection.rpush(QUEUE, '{"to": "ann"}', '{"too": "bob"}')
    while not connection.exists(DEAD):
        work(connection)

    _cursor, letters = command(connection, "QJOBS", DEAD, "READY")
    for index, letter in enumerate(letters):
        say(f"dead letter from {letter['origin']}: {letter['reason']}")
        connection.lset(DEAD, index, letter["element"].replace('"too"', '"to"'))
    say(f"sent back {command(connection, 'QREDRIVE', DEAD, QUEUE)}")
    work(connection)
