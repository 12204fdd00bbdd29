"""A proxy that listens on a port of its own."""

import subprocess
import sys
import tempfile

from services import LIMIT, PROGRAM


class ListeningProxy:
    def __init__(self, protocol, to, *options, env=None):
        self._command = [PROGRAM, "proxy", protocol, "--to", to, "--listen", "127.0.0.1:0", *options]
        self._env = env
        # What the test has sent to it, which is closed at the end.
        self.sent = []

    def __enter__(self):
        self._errors = tempfile.TemporaryFile("a+")
        self.process = subprocess.Popen(
            self._command, stdout=subprocess.PIPE, stderr=self._errors, text=True, env=self._env
        )
        self.address = self.process.stdout.readline().removeprefix("listening on http://").strip()
        assert self.address, self.errors()
        return self

    def __exit__(self, *_):
        self.end()
        print(self.errors(), file=sys.stderr)
        for it in (self._errors, self.process.stdout, *self.sent):
            it.close()

    def end(self):
        """Gives its exit status. All its events have then been sent."""
        self.process.terminate()
        return self.process.wait(LIMIT)

    def errors(self):
        self._errors.seek(0)
        return self._errors.read()
