"""Each sample looks up its label and bounds in a pandas table, row by row.

Rebuilt from braindecode/braindecode#89.
"""

import importlib
from typing import Any

import numpy as np
import torch
from pacing import FIXED, WORKERS, Pace
from torch import nn
from torch.utils.data import DataLoader, Dataset

BOUNDS = ["trial", "start", "stop"]


class Windows(Dataset[Any]):
    def __init__(self, count: int) -> None:
        self.signal = torch.randn(8, count + 128)
        starts = np.arange(count)
        columns = {"trial": starts // 16, "start": starts, "stop": starts + 128, "target": starts % 4, "subject": "a"}
        self.table = importlib.import_module("pandas").DataFrame(columns)
        self.targets, self.bounds = self.table["target"].to_numpy(), self.table[BOUNDS].to_numpy()

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> Any:
        target = self.targets[index] if FIXED else self.table.iloc[index]["target"]  # This is the culprit.
        _, start, stop = self.bounds[index] if FIXED else self.table.iloc[index][BOUNDS]  # This is the culprit.
        return self.signal[:, start:stop], target


def main() -> None:
    model = nn.Sequential(nn.Conv1d(8, 40, 25), nn.ELU(), nn.AdaptiveAvgPool1d(4), nn.Flatten(), nn.Linear(160, 4))
    optimizer, pace = torch.optim.AdamW(model.parameters()), Pace()
    loader = DataLoader(Windows(8192), 64, shuffle=True, num_workers=WORKERS)
    while True:
        for windows, targets in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(windows), targets).backward()
            optimizer.step()
            if pace.done():
                return


if __name__ == "__main__":
    main()
