"""What the spool adds to each event of the Python client. It needs a ledger in COUNTERFOIL_LEDGER.

It gives processor time, of the whole process, so that other load on the machine matters little.
"""

import statistics
import tempfile
import time

import counterfoil

CALLS = 1000
ROUNDS = 5
ARGUMENTS = {"order": "A-1001", "note": "x" * 200}


def microseconds_an_event(spool: str, *, enforce: bool) -> float:
    with (
        counterfoil.Client(spool=spool, patience=60) as client,
        counterfoil.goal("bench", scope=counterfoil.Scope(depth=1), enforce=enforce, client=client),
    ):
        client.flush()
        began = time.process_time()
        for _ in range(CALLS):
            with counterfoil.tool_call("orders.find", arguments=ARGUMENTS) as call:
                call.result = "shipped"
        client.flush()
        return (time.process_time() - began) / (2 * CALLS) * 1e6


for enforce in (False, True):
    with tempfile.TemporaryDirectory() as folder:
        rounds = [[microseconds_an_event(each, enforce=enforce) for each in ("off", folder)] for _ in range(ROUNDS)]
    without, with_spool = map(statistics.median, zip(*rounds, strict=True))
    print(f"{'enforced' if enforce else 'recorded'}: {without:.0f} µs an event, and {with_spool:.0f} µs with the spool")
