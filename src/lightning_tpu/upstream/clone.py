"""The user's clone. Commits are built in git's object store, so the work tree changes only once all of them exist."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from lightning_tpu.upstream import ExportError

_LANDMARKS = ("src/lightning/fabric/fabric.py", "src/lightning/pytorch/trainer/trainer.py")


def require_lightning(folder: Path) -> None:
    for landmark in _LANDMARKS:
        if not (folder / landmark).is_file():
            raise ExportError(
                f"{folder} is not a clone of Lightning: it has no {landmark}. Pass the top folder of a clone of"
                " https://github.com/Lightning-AI/pytorch-lightning."
            )


class Clone:
    def __init__(self, folder: Path) -> None:
        require_lightning(folder)
        self.folder = folder.resolve()
        top = self._run(["git", "rev-parse", "--show-toplevel"], check=False).strip()
        if not top or Path(top).resolve() != self.folder:
            raise ExportError(f"{folder} is not the top folder of a git repository. Pass a clone of Lightning.")
        if changes := self.git("status", "--porcelain"):
            raise ExportError(f"{folder} has uncommitted changes. Commit or stash them first:\n{changes}")
        self._head = self.git("rev-parse", "HEAD").strip()
        self._committed: dict[str, str] = {}
        self._staged: dict[str, str] = {}

    def check_branch_is_free(self, branch: str) -> None:
        if not self._run(["git", "check-ref-format", "--branch", branch], check=False):
            raise ExportError(f"{branch!r} is not a valid branch name. Choose another with BRANCH=name.")
        if self.git("branch", "--list", branch):
            raise ExportError(f"The branch {branch} exists already. Delete it, or choose another with BRANCH=name.")

    def base(self, path: str) -> str | None:
        """The file as it was before the export."""
        file = self.folder / path
        return file.read_text(encoding="utf-8") if file.is_file() else None

    def read(self, path: str) -> str | None:
        return {**self._committed, **self._staged}.get(path, self.base(path))

    def write(self, path: str, text: str) -> None:
        if text != self.read(path):
            self._staged[path] = text

    def commit(self, message: str) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": os.path.join(scratch, "index")}
            self.git("read-tree", self._head, variables=index)
            for path, text in self._staged.items():
                content = self._tidy(path, text, scratch) if path.endswith(".py") else text
                self._committed[path] = content
                blob = self.git("hash-object", "-w", "--stdin", text=content).strip()
                self.git("update-index", "--add", "--cacheinfo", f"100644,{blob},{path}", variables=index)
            tree = self.git("write-tree", "--missing-ok", variables=index).strip()
        self._head = self.git("commit-tree", tree, "-p", self._head, text=message).strip()
        self._staged = {}

    def check_out(self, branch: str) -> None:
        self.git("checkout", "--quiet", "-b", branch, self._head)

    def _tidy(self, path: str, text: str, scratch: str) -> str:
        """Sorts imports and formats. What our ruff would change in upstream's own lines is changed back."""
        tidy, base = self._ruff(path, text), self.base(path)
        if base is None or (tidy_base := self._ruff(path, base)) == base:
            return tidy
        files = [Path(scratch, name) for name in ("ours", "common", "theirs")]
        for file, content in zip(files, (tidy, tidy_base, base), strict=True):
            file.write_text(content, encoding="utf-8")
        return self.git("merge-file", "--stdout", "--ours", *map(str, files))

    def _ruff(self, path: str, text: str) -> str:
        # The new modules are not on disk yet, where ruff would look to tell Lightning's imports from others
        known = 'lint.isort.known-first-party=["lightning", "tests_fabric", "tests_pytorch"]'
        options = ["--no-cache", "--quiet", "--line-length=120", "--config", known, "--stdin-filename", path, "-"]
        ruff = [sys.executable, "-m", "ruff"]
        text = self._run([*ruff, "check", "--select=I,F401", "--fix-only", *options], text)
        return self._run([*ruff, "format", *options], text)

    def git(self, *arguments: str, text: str = "", variables: dict[str, str] | None = None) -> str:
        return self._run(["git", *arguments], text, variables)

    def _run(
        self, command: list[str], text: str = "", variables: dict[str, str] | None = None, check: bool = True
    ) -> str:
        environment = {**os.environ, **(variables or {})}
        done = subprocess.run(
            command, cwd=self.folder, env=environment, input=text, capture_output=True, encoding="utf-8"
        )
        if check and done.returncode:
            raise ExportError(f"`{' '.join(command)}` failed in {self.folder}:\n{done.stderr}")
        return done.stdout
