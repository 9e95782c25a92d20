"""The folder through which the script's processes tell the command what they have seen."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from lightning_tpu import CHECK_VARIABLE
from lightning_tpu.targets import Target

NO_NETWORK = "The check lets the script reach no server. For downloads and buckets, pass `--allow-network`."


@dataclass(frozen=True)
class Stage:
    """One loop of one ``fit``, ``test`` and so on. ``run`` tells it from those of other calls."""

    run: str
    name: str


@dataclass(frozen=True)
class Graph:
    """A compilation, which the TPU's run would have too.

    Attributes:
        stage: Where it has happened.
        step: How many steps that stage had finished.
        digest: The same for graphs that differ only in the lines that have traced them.
        replicas: How many devices run it together.
        partitions: Over how many devices it is sharded.
        least_memory: The bytes of its inputs and outputs on a device.
        line: The user's line that has started it, if any.
        lines: The user's line for each stack frame of the graph that has one.

    """

    stage: Stage
    step: int
    digest: str
    replicas: int
    partitions: int
    least_memory: int
    line: str
    lines: dict[str, str]


@dataclass(frozen=True)
class Step:
    """A finished step.

    Attributes:
        stage: The loop that it belongs to.
        number: From 1, over all passes of that loop.
        follows_step: Whether it comes right after another, and so starts that one's graph where steps leave that open.
        costs: What kind of cost it has had, and where, once for each time.
        compiled: The digests of the graphs that it has compiled.

    """

    stage: Stage
    number: int
    follows_step: bool
    costs: list[list[str]]
    compiled: list[str]


@dataclass(frozen=True)
class Notice:
    """Something for the report. Its ``kind`` is "note", "abandoned" (a launched function) or "error" (of the check)."""

    kind: str
    text: str


Record = Graph | Step | Notice


@dataclass
class Records:
    """Any process may write. Each record is one line, appended in one call."""

    folder: Path
    target: Target
    steps: int
    allows_writes: bool = False
    allows_network: bool = False
    _position: int = field(default=0, init=False)

    @classmethod
    def from_environment(cls) -> "Records":
        folder, target, *others = json.loads(os.environ[CHECK_VARIABLE])
        return cls(Path(folder), Target.parse(target), *others)

    def variables(self) -> dict[str, str]:
        fields = [str(self.folder), self.target.name, self.steps, self.allows_writes, self.allows_network]
        return {CHECK_VARIABLE: json.dumps(fields)}

    def graph_file(self, digest: str) -> Path:
        return self.folder / f"{digest}.pb"

    def write(self, record: Record) -> None:
        with open(self.folder / "records.jsonl", "ab", buffering=0) as file:
            file.write(json.dumps([type(record).__name__, asdict(record)]).encode() + b"\n")

    def read_new(self) -> list[Record]:
        with open(self.folder / "records.jsonl", "a+b") as file:
            file.seek(self._position)
            lines = [line for line in file if line.endswith(b"\n")]
        self._position += sum(map(len, lines))
        return [_parse(*json.loads(line)) for line in lines]


def _parse(kind: str, fields: dict) -> Record:
    if "stage" in fields:
        fields["stage"] = Stage(**fields["stage"])
    return {"Graph": Graph, "Step": Step, "Notice": Notice}[kind](**fields)
