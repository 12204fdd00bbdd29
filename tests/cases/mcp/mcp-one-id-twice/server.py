"""Reads all requests, then gives the scripted answers."""

import sys
from pathlib import Path

sys.stdin.read()
print(Path("answers.jsonl").read_text(), end="", flush=True)
