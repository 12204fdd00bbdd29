"""Works in a forked process, in the branch that the environment names. Files in a folder mark its progress."""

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
    with contextlib.suppress(counterfoil.Stopped):
        {"indexer": indexer, "payer": payer}[agent]()
        (folder / "paid").touch()
        time.sleep(600)


with counterfoil.resume(os.environ, enforce=True), multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply(work)
