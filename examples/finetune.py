"""Fine-tunes a pretrained sentence encoder to classify texts, on every core of a TPU.

This is an ordinary LightningCLI script. It needs `transformers`, `charset-normalizer` and `jsonargparse[signatures]<5`.

    python examples/finetune.py fit                                            # prints a checkpoint's PATH
    python examples/finetune.py fit --ckpt_path PATH --trainer.max_epochs 5    # resumes
    python examples/finetune.py predict --ckpt_path PATH                       # writes predictions.csv

`--data.file` names a CSV file with the columns `text` and `label`, of which `predict` needs only the first. Without it,
the script makes up some messages to a shop. `--optimizer SGD --optimizer.lr 0.01` replaces the optimizer, and `--help`
after a subcommand lists the rest.
"""

import csv
import io
import itertools
import unicodedata
from collections import Counter
from pathlib import Path

import charset_normalizer
import torch
from torch import Tensor
from torch.utils.data import DataLoader, StackDataset, random_split
from transformers import AutoConfig, AutoModel, AutoTokenizer

import lightning as L
from lightning.pytorch.callbacks import BasePredictionWriter
from lightning.pytorch.cli import ArgsType, LightningCLI

SEPARATORS = "\t,;|"  # a file of one column counts as having the first, so its texts may hold commas
GREETINGS = ["", "Hello. ", "Good morning. ", "Please help. ", "A quick question: "]
PRODUCTS = ["lamp", "kettle", "jacket", "bicycle"]
MESSAGES = {
    "billing": ["I was charged twice for the {}.", "Can I get an invoice for my {}?", "The {} cost more than listed."],
    "defect": ["My {} broke on the first day.", "A part of the {} is cracked.", "The {} doesn't work any more."],
    "delivery": ["Where is my {}?", "The {} still hasn't arrived.", "Can you ship the {} to another address?"],
    "return": ["I want to send the {} back.", "Can I exchange this {}?", "I changed my mind about the {}."],
}


class InputError(ValueError):
    """The command or its file needs correcting."""


def read_rows(file: str | None, columns: list[str]) -> list[dict[str, str]]:
    """The rows of a CSV file, each with a value in all of ``columns``, or made-up ones if there is no file."""
    if file is None:
        return [
            {"text": greeting + message.format(product), "label": label}
            for label, messages in MESSAGES.items()
            for greeting, message, product in itertools.product(GREETINGS, messages, PRODUCTS)
        ]
    try:
        decoded = charset_normalizer.from_path(file, cp_isolation=["utf_8", "utf_16"], threshold=1.1).best()
    except OSError as error:
        raise InputError(f"Can't read {file}: {error.strerror}.") from None
    if decoded is None:
        raise InputError(f"{file} is not UTF-8 text. Save it as CSV in that encoding.")
    lines = io.StringIO(str(decoded), newline=None).readlines()
    start, separator, header = find_header(file, lines, columns)
    rows, reader = [], csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for values in reader:
            if not "".join(values).strip() or list(map(plain, values)) == header:
                continue
            where = f"Line {start + reader.line_num} of {file}"
            if "".join(values[len(header) :]).strip():
                raise InputError(f"{where} has {len(values)} values, not {len(header)}. Put its text in quotes.")
            cells = dict(zip(header, values, strict=False))
            rows.append({column: cells.get(column, "").strip() for column in columns})
            if empty := [column for column in columns if not rows[-1][column]]:
                raise InputError(f"{where} has no {empty[0]}. Fill it in, or remove the line.")
    except csv.Error as error:
        line = start + reader.line_num
        raise InputError(f"Line {line} of {file} is not valid CSV: {error}. Check its quotes.") from None
    if not rows:
        raise InputError(f"{file} has no rows below its header.")
    return rows


def find_header(file: str, lines: list[str], columns: list[str]) -> tuple[int, str, list[str]]:
    """The index of the first line that names the columns, its separator, and its names. A title may stand above it."""
    for index, line in enumerate(lines[:100]):
        for separator in SEPARATORS:
            names = list(map(plain, next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])))
            if twice := [column for column in columns if names.count(column) > 1]:
                raise InputError(f"Line {index + 1} of {file} names the column {twice[0]!r} twice. Remove one.")
            if set(columns) <= set(names):
                return index, separator, names
    raise InputError(f"{file} has no header that names {' and '.join(map(repr, columns))}. Add one as its first line.")


def plain(name: str) -> str:
    """What is left of a column's name or a label without its letter case, spacing and a full stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")


def labels_of(rows: list[dict[str, str]]) -> list[str]:
    """Each in its most common spelling."""
    counts = Counter(row["label"] for row in rows)
    rarest_first = sorted(counts, key=lambda label: (counts[label], -len(label), label))
    return sorted({plain(label): label for label in rarest_first}.values(), key=plain)


class Texts(L.LightningDataModule):
    """Texts as tokens. A fifth of them is held out for validation.

    Args:
        file: A CSV file with the columns `text` and `label`. By default, made-up messages to a shop.
        batch_size: Rows for each core in a step.
        length: Every text is padded or cut to this many tokens, since each new shape would be compiled anew.
    """

    def __init__(self, file: str | None = None, batch_size: int = 8, length: int = 32) -> None:
        super().__init__()
        self.file, self.batch_size, self.length = file, batch_size, length

    def encode(self, encoder: str, labels: list[str] | None) -> None:
        """Reads the file, and its labels too if ``labels`` lists the model's."""
        rows = read_rows(self.file, ["text", "label"] if labels else ["text"])
        self.texts = [row["text"] for row in rows]
        tokenizer = AutoTokenizer.from_pretrained(encoder)
        tokens = tokenizer(self.texts, padding="max_length", truncation=True, max_length=self.length)
        columns = {name: torch.tensor(tokens[name]) for name in ("input_ids", "attention_mask")}
        if labels:
            classes = {plain(label): index for index, label in enumerate(labels)}
            if unknown := [label for label in labels_of(rows) if plain(label) not in classes]:
                raise InputError(f"The model knows the labels {labels}, and not {unknown}. Train a new one for those.")
            if len(rows) < 5:
                raise InputError(f"Holding out a fifth takes at least 5 rows, and {self.file} has {len(rows)}.")
            columns["label"] = torch.tensor([classes[plain(row["label"])] for row in rows])
        self.rows = StackDataset(**columns)
        sizes = [len(rows) - len(rows) // 5, len(rows) // 5]
        self.training, self.held_out = random_split(self.rows, sizes, torch.Generator().manual_seed(0))

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.training, batch_size=self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.held_out, batch_size=self.batch_size)

    def predict_dataloader(self) -> DataLoader:
        return DataLoader(self.rows, batch_size=self.batch_size)


class Classifier(L.LightningModule):
    """A linear layer on the mean of the encoder's token embeddings.

    Args:
        encoder: A model's name on the Hugging Face hub, or its folder.
        layers: How many of its layers to keep. By default, all.
        labels: The classes. By default, those of the checkpoint, or else of the data.
        lr: AdamW's learning rate, unless `--optimizer` is given.
    """

    def __init__(
        self,
        encoder: str = "sentence-transformers/all-MiniLM-L6-v2",
        layers: int | None = None,
        labels: list[str] | None = None,
        lr: float = 2e-4,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        config = AutoConfig.from_pretrained(encoder)
        if layers is not None:
            if not 1 <= layers <= config.num_hidden_layers:
                raise InputError(f"--model.layers must be from 1 to {config.num_hidden_layers}. Got {layers}.")
            config.num_hidden_layers = layers
        self.encoder = AutoModel.from_pretrained(encoder, config=config).train()
        self.encoder.pooler = None  # the mean takes its place
        self.head = torch.nn.Linear(config.hidden_size, len(labels))

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        tokens = self.encoder(batch["input_ids"], attention_mask=batch["attention_mask"]).last_hidden_state
        mask = batch["attention_mask"].unsqueeze(2)
        return self.head((tokens * mask).sum(1) / mask.sum(1))

    def training_step(self, batch: dict[str, Tensor]) -> Tensor:
        loss = torch.nn.functional.cross_entropy(self(batch), batch["label"])
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: dict[str, Tensor]) -> None:
        right = self(batch).argmax(1) == batch["label"]
        self.log("accuracy", right.float().mean(), prog_bar=True)

    def predict_step(self, batch: dict[str, Tensor]) -> Tensor:
        return self(batch).softmax(1)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.hparams.lr)


class SavePredictions(BasePredictionWriter):
    def write_on_epoch_end(self, trainer, pl_module, predictions, batch_indices) -> None:
        confidences, classes = torch.cat(predictions).max(1)
        labels = [pl_module.hparams.labels[index] for index in classes]
        path = Path(trainer.log_dir, "predictions.csv")
        with path.open("w", newline="", encoding="utf-8") as file:
            rows = zip(trainer.datamodule.texts, labels, confidences.tolist(), strict=True)
            csv.writer(file).writerows([("text", "label", "confidence"), *rows])
        print(f"Predictions: {path}")


class Commands(LightningCLI):
    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        return {name: skipped for name, skipped in LightningCLI.subcommands().items() if name != "test"}

    def before_instantiate_classes(self) -> None:
        options = self.config[self.subcommand]
        if self.subcommand != "fit" and options.ckpt_path is None:
            raise InputError(f"`{self.subcommand}` needs a trained model. Pass the --ckpt_path that `fit` printed.")
        if options.ckpt_path is not None and not Path(options.ckpt_path).is_file():
            raise InputError(f"There is no checkpoint at {options.ckpt_path}. Pass the path that `fit` printed.")
        if options.model.labels is None:  # a checkpoint has filled in its own by now
            options.model.labels = labels_of(read_rows(options.data.file, ["text", "label"]))
        if len(options.model.labels) < 2:
            raise InputError(f"Classifying takes at least two labels. Got {options.model.labels}.")

    def after_instantiate_classes(self) -> None:
        labels = None if self.subcommand == "predict" else self.model.hparams.labels
        self.datamodule.encode(self.model.hparams.encoder, labels)

    def after_fit(self) -> None:
        if "accuracy" in self.trainer.callback_metrics:
            print(f"Accuracy on held-out rows: {self.trainer.callback_metrics['accuracy']:.1%}")
        if self.trainer.checkpoint_callback is not None:
            print(f"Checkpoint: {self.trainer.checkpoint_callback.best_model_path}")


def main(arguments: ArgsType = None) -> Commands:
    defaults = {"max_epochs": 3, "log_every_n_steps": 1, "callbacks": SavePredictions("epoch")}
    try:
        return Commands(Classifier, Texts, trainer_defaults=defaults, seed_everything_default=0, args=arguments)
    except InputError as error:
        raise SystemExit(f"Error: {error}") from None


if __name__ == "__main__":
    main()
