"""Records the fingerprints of the upstream code that we amend: ``python -m lightning_tpu.graft.record FOLDER...``.

Each folder is a ``lightning`` package whose amended functions someone has read against our edits. Fingerprints that
are known already stay.
"""

import json
import sys
from pathlib import Path

from lightning_tpu.catalog import all_fixes
from lightning_tpu.graft import fingerprint


def record(folders: list[Path]) -> None:
    known = {}
    for fix in all_fixes():
        for member in fix.members + fix.removed_members:
            found = [
                fingerprint.definitions(fingerprint.parse(folder / member.path), member.name) for folder in folders
            ]
            prints = {fingerprint.fingerprint(nodes) for nodes in found if nodes}
            if prints := prints.union(fingerprint.known_fingerprints().get(str(member), ())):
                known[str(member)] = sorted(prints)
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(known[name])}" for name in sorted(known))
    fingerprint.KNOWN_FILE.write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    record([Path(argument) for argument in sys.argv[1:]])
