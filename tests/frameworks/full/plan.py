"""What the Celery and RQ applications share. See suite/full_frameworks.rs for the plan of a test."""

import base64
import itertools
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SIZES = [int(size) for size in os.environ["JOB_BYTES"].split(",")]
PRODUCERS = int(os.environ["PRODUCERS"])


def is_flaky(number: int) -> bool:
    return number % 7 == 3


def is_scheduled(number: int) -> bool:
    return number % 11 == 5


def note(name: str, number: int) -> None:
    with Path(name).open("a") as file:
        file.write(f"{number}\n")


def produce(submit: Callable[[int, str], object]) -> None:
    """Submits jobs that do not compress, however often they are refused."""
    numbers = itertools.count()
    with ThreadPoolExecutor(PRODUCERS) as pool:
        for producer in [pool.submit(keep_trying, submit, numbers) for _ in range(PRODUCERS)]:
            producer.result()


def keep_trying(submit: Callable[[int, str], object], numbers: Iterator[int]) -> None:
    for number in itertools.takewhile(lambda _: not Path("stop").exists(), numbers):
        payload = base64.b64encode(os.urandom(SIZES[number % len(SIZES)] * 3 // 4)).decode()
        try:
            submit(number, payload)
        except Exception as error:
            if "is full" not in str(error):
                raise
            note("refused", number)
            time.sleep(0.005)
        else:
            note("accepted", number)
