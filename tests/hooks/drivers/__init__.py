"""For each framework: `enforce`, `trace(provider)`, `build(script)`, and `run`, `stream` and `run_sync` for what it built."""
