"""Records the fingerprints of the upstream code that we amend: ``python -m lightning_tpu.graft.record FOLDER...``.

Each folder is a ``lightning`` package whose amended functions someone has read against our edits. Fingerprints that
are known already stay. The digests of whole files, which only make the import faster, become those of these folders.
"""

import functools
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from lightning_tpu.catalog import all_fixes
from lightning_tpu.graft import fingerprint, stock_files
from lightning_tpu.graft.plan import changed_files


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
    _write(fingerprint.KNOWN_FILE, known)
    fingerprint.known_fingerprints.cache_clear()
    record_stock_files(folders)


def record_stock_files(folders: list[Path]) -> None:
    digests = defaultdict(set)
    for folder in folders:
        packages = {package: folder / package for package in ("fabric", "pytorch")}
        changed = changed_files(packages)
        for path, digest in stock_files.digests(packages).items():
            if path not in changed:
                digests[path].add(digest)
    _write(stock_files.DIGESTS_FILE, digests)


def _write(file: Path, entries: Mapping[str, Collection[str]]) -> None:
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(sorted(entries[name]))}" for name in sorted(entries))
    file.write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    packages = [Path(argument) for argument in sys.argv[1:]]
    if not packages or not all((package / "fabric/fabric.py").is_file() for package in packages):
        sys.exit("Name one or more `lightning` packages, such as path/to/pytorch-lightning/src/lightning.")
    record(packages)
