"""Lets a peer do one round of work whenever it is asked, so that rounds can alternate with rbi's."""

import json
import sys
from collections.abc import Callable


def serve(facts: dict[str, float], one_round: Callable[[], int]) -> None:
    print(json.dumps(facts), flush=True)
    for _ in sys.stdin:
        print(one_round(), flush=True)
