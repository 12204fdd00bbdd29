"""Where the two releases are. RELEASE names the previous one's folder, as release.sh prints it."""

import os
from dataclasses import dataclass
from pathlib import Path

from services import PROGRAM


@dataclass(frozen=True)
class Programs:
    folder: Path

    @property
    def cli(self) -> Path:
        return self.folder / "counterfoil"

    @property
    def ledger(self) -> Path:
        return self.folder / "counterfoil-ledger"

    @property
    def witness(self) -> Path:
        return self.folder / "counterfoil-witness"


assert os.environ.get("RELEASE"), "set RELEASE, as `make test-upgrade` does"
OLD_SOURCE = Path(os.environ["RELEASE"]).resolve()
OLD = Programs(Path(os.environ.get("RELEASE_BIN") or OLD_SOURCE / "target/debug").resolve())
NEW = Programs(PROGRAM.parent)
