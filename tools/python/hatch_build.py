"""Compiles the .proto files into a wheel, and carries them along in an sdist. `make dist` also adds the programs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES = ("counterfoil/event", "counterfoil/ledger")


class Protos(BuildHookInterface):
    def initialize(self, version, build_data):
        root = Path(self.root)
        protos = root / "proto" if (root / "proto").is_dir() else root.parents[1] / "proto"
        files = sorted(file.relative_to(protos) for name in PACKAGES for file in (protos / name).rglob("*.proto"))
        if not files:
            raise FileNotFoundError(f"{protos} has no .proto files. Build from the whole repository, or from an sdist.")
        if self.target_name == "sdist":
            build_data["force_include"].update({str(protos / file): f"proto/{file.as_posix()}" for file in files})
            return
        # Beside the source, where mypy and an editable install find it too.
        source = root / "src"
        for name in PACKAGES:
            shutil.rmtree(source / name, ignore_errors=True)
        options = [f"--proto_path={protos}", f"--python_out={source}", f"--pyi_out={source}"]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options, *map(Path.as_posix, files)], check=True)
        if prefix := os.environ.get("COUNTERFOIL_WHEEL_PREFIX"):
            # They are installed as they lie under that prefix, so the witness finds the verifier's page.
            build_data["shared_scripts"] = {f"{prefix}/bin": ""}
            build_data["shared_data"] = {f"{prefix}/share": "share"}
            build_data.update(pure_python=False, tag=f"py3-none-{os.environ['COUNTERFOIL_WHEEL_PLATFORM']}")
