import torch


class TiedDecoder(torch.nn.Module):
    """No mesh of four divides its 11 words."""

    def __init__(self, tied=True):
        super().__init__()
        self.embedding = torch.nn.Embedding(11, 8)
        self.block = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 8))
        self.head = torch.nn.Linear(8, 11, bias=False)
        self.register_buffer("scale", torch.linspace(0.5, 1, 8), persistent=False)
        if tied:
            self.head.weight = self.embedding.weight

    def forward(self, words):
        return self.head(self.block(self.embedding(words)) * self.scale)

    def loss(self, words):
        return torch.nn.functional.cross_entropy(self(words), (3 * words + 1) % 11)


RULES = {"block.0.*": 0, "2.weight": 1}


def words(rows):
    return torch.arange(rows) * 7 % 11


def share(tensor):
    """How much of it the chip that holds the most has."""
    import torch_xla

    torch_xla.sync()
    if not torch_xla._XLAC._get_xla_sharding_type(tensor):
        return 1
    (shards,) = torch_xla._XLAC._get_local_shards([tensor])
    return max(shard.numel() for shard, _ in shards) / tensor.numel()


def bytes_sent():
    """From the host to all chips."""
    import torch_xla
    import torch_xla.debug.metrics as metrics

    torch_xla.sync()
    return (metrics.metric_data("OutboundData") or (0, 0))[1]


def size_of(module):
    return sum(weight.nbytes for weight in module.parameters())
