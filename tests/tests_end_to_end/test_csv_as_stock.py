"""Our CSVLogger against stock's, over random sequences of calls."""

import sys
from pathlib import Path

from support.commands import run

SCRIPT = r"""
import json, random, warnings
import fsspec
from lightning import fabric, pytorch

warnings.simplefilter("ignore")
NAMES = ["loss", "acc", "a,b", 'say "x"', "two\nlines", "\u00e9", "step", "epoch"]
VALUES = [0, -1, 1 / 3, 1e300, float("nan"), "text", "", None, "a\r\nb"]
files = {}
for seed in range(200):
    choose = random.Random(seed)
    root = f"{choose.choice(['logs', 'memory://logs'])}/{seed}"
    cls = choose.choice([fabric.loggers.CSVLogger, pytorch.loggers.CSVLogger])
    build = lambda: cls(root, version=choose.choice([None, 0]), flush_logs_every_n_steps=choose.choice([1, 3, 100]))
    logger = build()
    for call in choose.choices(["log", "save", "finalize", "hparams", "new"], [12, 3, 1, 2, 1], k=30):
        if call == "log":
            row = {name: choose.choice(VALUES) for name in choose.sample(NAMES, choose.randint(0, 3))}
            logger.log_metrics(row, choose.choice([None, choose.randrange(9)]))
        elif call == "hparams" and cls is pytorch.loggers.CSVLogger:
            logger.log_hyperparams({choose.choice(NAMES): choose.choice([*VALUES, [1, 2], {"a": 1}])})
        elif call == "new":
            logger.finalize("success")
            logger = build()
        else:
            logger.save() if call == "save" else logger.finalize("success")
    fs, folder = fsspec.core.url_to_fs(root)
    files.update({f"{seed}{name.removeprefix(folder)}": fs.cat(name).decode() for name in fs.find(folder)})
json.dump(files, open("files.json", "w"), indent=0)
"""


def test_files_are_those_of_stock():
    files = []
    for switch in "01":
        Path(switch).mkdir()
        run(sys.executable, "-c", SCRIPT, cwd=switch, LIGHTNING_TPU=switch)
        files.append(Path(switch, "files.json").read_text().splitlines())
    assert len(files[0]) > 300
    assert files[0] == files[1]
