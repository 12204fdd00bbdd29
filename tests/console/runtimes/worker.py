"""Does an agent's work in a forked process, in the branch that the environment names. Files in a folder mark its progress."""

import contextlib
import multiprocessing
import os
import sys
import time
from pathlib import Path

import counterfoil

agent, folder = sys.argv[1], Path(sys.argv[2])


def indexer():
    with counterfoil.tool_call("index.rebuild") as call:
        call.sleep(600)


def payer():
    with counterfoil.tool_call("bank.transfer") as call:
        (folder / "payer").write_text(str(os.getpgrp()))
        while not (folder / "pay").exists():
            time.sleep(0.01)
        call.result = "paid"


def work():
    # The step keeps the call from being the outermost block, whose end would wait for the ledger.
    with contextlib.suppress(counterfoil.Stopped), counterfoil.step("work") as step:
        {"indexer": indexer, "payer": payer}[agent]()
        (folder / "paid").touch()
        step.sleep(600)


with counterfoil.resume(os.environ, enforce=True), multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply(work)
