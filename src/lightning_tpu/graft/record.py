"""Records the fingerprints of the upstream code that we amend: ``python -m lightning_tpu.graft.record FOLDER...``.

Each folder is a ``lightning`` package whose amended functions someone has read against our edits. Fingerprints that
are known already stay.
"""

import functools
import json
import sys
from collections import Counter
from pathlib import Path

from lightning_tpu.catalog import all_fixes
from lightning_tpu.graft import fingerprint


def record(folders: list[Path]) -> None:
    known = {}
    parse = functools.cache(fingerprint.parse)
    layers = Counter(str(member) for fix in all_fixes() for member in fix.members + fix.removed_members)
    for fix in all_fixes():
        for member in fix.members + fix.removed_members:
            found = [fingerprint.definitions(parse(folder / member.path), member.name) for folder in folders]
            prints = {fingerprint.fingerprint(nodes) for nodes in found if nodes}
            if layers[str(member)] > 1:  # a later layer must recognise the body inside an earlier one's export
                bodies = (fingerprint.header_and_body(node)[1] for nodes in found for node in nodes)
                prints.update(map(fingerprint.fingerprint, bodies))
            if prints := prints.union(fingerprint.known_fingerprints().get(str(member), ())):
                known[str(member)] = sorted(prints)
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(known[name])}" for name in sorted(known))
    fingerprint.KNOWN_FILE.write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    packages = [Path(argument) for argument in sys.argv[1:]]
    if not packages or not all((package / "fabric/fabric.py").is_file() for package in packages):
        sys.exit("Name one or more `lightning` packages, such as path/to/pytorch-lightning/src/lightning.")
    record(packages)
