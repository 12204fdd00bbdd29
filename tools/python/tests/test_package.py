import importlib.metadata
import re

import counterfoil
from services import ROOT


def test_the_installed_package_has_the_licence_and_the_version_of_the_programs():
    package = importlib.metadata.distribution("counterfoil")
    assert package.read_text("licenses/LICENSE") == (ROOT / "LICENSE").read_text()
    programs = re.search(r'^version = "(.+)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[1]
    assert counterfoil.__version__ == package.version == programs
