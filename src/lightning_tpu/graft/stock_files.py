"""Recognises whole files of Lightning's whose amended members are all stock, which saves parsing them at import."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from lightning_tpu.catalog import all_fixes
from lightning_tpu.graft import fingerprint

DIGESTS_FILE = Path(__file__).parent / "stock_files.json"


def digests(folders: Mapping[str, Path]) -> dict[str, str]:
    """One for each amended file. It covers our list of members too, so one that is out of date matches nothing."""
    members: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for fix in all_fixes():
        for member in fix.members + fix.removed_members:
            if member.package in folders and not member.is_docstring:
                members[member.path][member.name] = fingerprint.known_fingerprints().get(str(member), [])

    def digest(path: str) -> str:
        package, _, rest = path.partition("/")
        text = f"{sorted(members[path].items())}{fingerprint.read(folders[package] / rest)}"
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    return {path: digest(path) for path in members}


def stock_files(folders: Mapping[str, Path]) -> frozenset[str]:
    recorded = json.loads(DIGESTS_FILE.read_text())
    return frozenset(path for path, digest in digests(folders).items() if digest in recorded.get(path, ()))
