"""A list is a queue if it is popped at the far end, and a stack if at the near one."""

from common import connect, parser, say

client = connect(parser(__doc__).parse_args().url)

client.rpush("queue", "first", "second", "third")
while popped := client.blpop(["queue"], timeout=0.1):
    say(f"queue: {popped[1]!r}")

client.rpush("stack", "first", "second", "third")
while popped := client.brpop(["stack"], timeout=0.1):
    say(f"stack: {popped[1]!r}")
