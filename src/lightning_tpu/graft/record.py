"""Records the fingerprints of the upstream code that we amend: ``python -m lightning_tpu.graft.record FOLDER...``.

Each folder is a ``lightning`` package whose amended members someone has read against our edits. The fingerprints that
are known already stay.
"""

import json
import sys
from pathlib import Path

from lightning_tpu.graft import fingerprint
from lightning_tpu.graft.groups import edited_files
from lightning_tpu.graft.members import definitions_in


def record(folders: list[Path]) -> None:
    lines = []
    for path in sorted(edited_files()):
        files = [fingerprint.parse(folder / path) for folder in folders]
        for member in sorted(definitions_in(path)):
            found = [fingerprint.definitions(file, member.name) for file in files]
            known = fingerprint.known_fingerprints().get(str(member), [])
            if prints := {*known, *(fingerprint.fingerprint(nodes) for nodes in found if nodes)}:
                lines.append(f"  {json.dumps(str(member))}: {json.dumps(sorted(prints))}")
    fingerprint.KNOWN_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    packages = [Path(argument) for argument in sys.argv[1:]]
    if not packages or not all((package / "fabric/fabric.py").is_file() for package in packages):
        sys.exit("Name one or more `lightning` packages, such as path/to/pytorch-lightning/src/lightning.")
    record(packages)
