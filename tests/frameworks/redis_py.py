"""Works a queue with redis-py, whose parsers expect Redis's replies: redis_py.py URL PROTOCOL."""

import sys
from concurrent.futures import ThreadPoolExecutor

import redis

client = redis.Redis.from_url(sys.argv[1], protocol=int(sys.argv[2]), client_name="tester")
jobs = [b"small", bytes(range(256)) * 1000]

with ThreadPoolExecutor() as pool:
    waiting = pool.submit(client.blmove, "todo", "doing", 0)
    assert client.rpush("todo", *jobs) == 2
    assert waiting.result() == jobs[0]

assert client.pipeline().lrem("doing", 1, jobs[0]).lpop("todo", 5).execute() == [1, [jobs[1]]]
assert client.blpop(["todo"], 0.01) is None

with client.pipeline() as transaction:
    transaction.watch("todo")
    client.rpush("todo", "meanwhile")
    transaction.multi()
    transaction.delete("todo")
    try:
        transaction.execute()
        sys.exit("the transaction ran although its key had changed")
    except redis.WatchError:
        pass

assert list(client.scan_iter()) == [b"todo"]
assert client.info()["db0"]["keys"] == 1
assert client.client_info()["name"] == "tester"
assert {entry["name"] for entry in client.client_list()} <= {"tester", ""}
assert client.command()["lmove"]["arity"] == 5
print("ok")
