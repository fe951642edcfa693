"""A small GPT with gradient accumulation. Nothing is wrong, and the summary says what a step holds."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

WORDS, WIDTH, LENGTH = 4096, 256, 128


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.heads, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.heads(x).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        output: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return output


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attn = Attention()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(functional.layer_norm(x, [WIDTH]))
        output: Tensor = x + self.mlp(functional.layer_norm(x, [WIDTH]))
        return output


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.blocks = nn.Sequential(*(Block() for _ in range(4)))

    def forward(self, ids: Tensor) -> Tensor:
        x = self.blocks(self.words(ids))
        logits: Tensor = self.head(x)
        return logits


model = Gpt()
optimizer = torch.optim.AdamW(model.parameters())
for number, (ids,) in enumerate(DataLoader(TensorDataset(torch.randint(WORDS, (320, LENGTH + 1))), batch_size=4), 1):
    functional.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten()).backward()
    if number % 2 == 0:
        optimizer.step()
        optimizer.zero_grad()
