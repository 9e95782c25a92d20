"""The user's clone. Commits are built in git's object store, so the work tree changes only once all of them exist."""

import functools
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ruff.__main__ import find_ruff_bin  # type: ignore[import-untyped]

from lightning_tpu.upstream import ExportError, require_lightning

RUFF = str(find_ruff_bin())
_VERSIONS = 30
_EMPTY_TYPE_IMPORTS = re.compile(r"^if TYPE_CHECKING:\n+    pass\n", re.MULTILINE)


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
        self._committed: dict[str, str | None] = {}
        self._staged: dict[str, str | None] = {}
        self._ruff = functools.cache(self._sort_and_format)

    def check_branch_is_free(self, branch: str) -> None:
        if not self._run(["git", "check-ref-format", "--branch", branch], check=False):
            raise ExportError(f"{branch!r} is not a valid branch name. Choose another with BRANCH=name.")
        if self.git("branch", "--list", branch):
            raise ExportError(f"The branch {branch} exists already. Delete it, or choose another with BRANCH=name.")

    def base(self, path: str) -> str | None:
        """The file as it was before the export."""
        file = self.folder / path
        return file.read_text(encoding="utf-8") if file.is_file() else None

    def history(self, path: str) -> Iterator[str]:
        """The file's last versions before the export, from the newest on."""
        for commit in self.git("log", f"--max-count={_VERSIONS}", "--format=%H", "--", path).split():
            yield self._run(["git", "show", f"{commit}:{path}"], check=False)

    def read(self, path: str) -> str | None:
        for files in (self._staged, self._committed):
            if path in files:
                return files[path]
        return self.base(path)

    def write(self, path: str, text: str | None) -> None:
        """``None`` deletes the file."""
        if text is not None and path.endswith(".py") and text != self.read(path):
            text = self._tidy(path, text)
        if text != self.read(path):
            self._staged[path] = text

    def commit(self, message: str) -> int:
        """Returns the number of lines that the commit adds to Python files under ``src``."""
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": os.path.join(scratch, "index")}
            self.git("read-tree", self._head, variables=index)
            entries = [
                f"0 {'0' * len(self._head)}\t{path}\n"
                if text is None
                else f"100644 {self.git('hash-object', '-w', '--stdin', text=text).strip()}\t{path}\n"
                for path, text in self._staged.items()
            ]
            self.git("update-index", "--index-info", text="".join(entries), variables=index)
            tree = self.git("write-tree", "--missing-ok", variables=index).strip()
        parent, self._head = self._head, self.git("commit-tree", tree, "-p", self._head, text=message).strip()
        self._committed.update(self._staged)
        self._staged = {}
        counts = self.git("diff", "--numstat", "--no-renames", parent, self._head, "--", "src/*.py")
        return sum(int(line.split()[0]) for line in counts.splitlines())

    def check_out(self, branch: str) -> None:
        self.git("checkout", "--quiet", "-b", branch, self._head)

    def _tidy(self, path: str, text: str) -> str:
        """Sorts imports and formats. What our ruff would change in upstream's own lines is changed back."""
        tidy, base = self._ruff(path, text), self.base(path)
        if base is None or (tidy_base := self._ruff(path, base)) == base:
            return tidy
        with tempfile.TemporaryDirectory() as scratch:
            files = [Path(scratch, name) for name in ("ours", "common", "theirs")]
            for file, content in zip(files, (tidy, tidy_base, base), strict=True):
                file.write_text(content, encoding="utf-8")
            return self.git("merge-file", "--stdout", "--ours", *map(str, files))

    def _sort_and_format(self, path: str, text: str) -> str:
        # The new modules are not on disk yet, where ruff would look to tell Lightning's imports from others
        known = f'lint.isort.known-first-party=["lightning", "{path.split("/")[1]}"]'
        options = ["--no-cache", "--quiet", "--line-length=120", "--config", known, "--stdin-filename", path, "-"]
        text = self._run([RUFF, "check", "--select=I,F401", "--fix-only", *options], text)
        if _EMPTY_TYPE_IMPORTS.search(text):
            return self._ruff(path, _EMPTY_TYPE_IMPORTS.sub("", text))
        return self._run([RUFF, "format", *options], text)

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
