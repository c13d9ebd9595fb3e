"""Prints how far behind the workers of some lists and streams are."""

from common import command, connect, parser, say, stop_requested
from redis import Redis


def report(client: Redis, key: str) -> None:
    """Prints a line for a list, or one for each group of a stream."""
    if client.type(key) == "stream":
        for group in client.xinfo_groups(key):
            say(f"{key} {group['name']!r}: lag {group['lag']}, pending {group['pending']}")
    else:
        info = command(client, "QINFO", key)
        counts = (f"{state} {info[state]}" for state in ("ready", "leased", "delayed", "parked"))
        say(f"{key}: {', '.join(counts)}, oldest {info['oldest-age-ms'] / 1000:.1f} s")


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("keys", nargs="+")
    arguments.add_argument("--seconds", type=float, default=2, help="between reports")
    options = arguments.parse_args()
    connection, stopping = connect(options.url), stop_requested()
    while not stopping.is_set():
        for name in options.keys:
            report(connection, name)
        stopping.wait(options.seconds)
