"""Keeps only the newest events, in a list and in a stream."""

from common import connect, parser, say

KEPT = 100

client = connect(parser(__doc__).parse_args().url)

for number in range(250):
    event = f"event {number}"

    # One transaction, so that nobody sees the list over its cap.
    transaction = client.pipeline()
    transaction.lpush("recent", event)
    transaction.ltrim("recent", 0, KEPT - 1)
    transaction.execute()

    # A stream also gives each event an ID, from which a reader can resume.
    client.xadd("events", {"text": event}, maxlen=KEPT, approximate=False)

say(f"the list has {client.llen('recent')}, newest {client.lindex('recent', 0)!r}")
say(f"the stream has {client.xlen('events')}, newest {client.xrevrange('events', count=1)}")
