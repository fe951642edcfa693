"""Is it the loader, or the loop that reads one value from the GPU for each box?"""

# Needs a GPU.
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

model = nn.Linear(128, 4).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
scenes = TensorDataset(torch.zeros(1, 6000, 128).expand(100_000, -1, -1))
scores = torch.rand(6000).cuda()

for _, (points,) in zip(range(150), DataLoader(scenes, batch_size=None)):
    boxes = model(points.cuda())
    kept = [box for box in range(len(boxes)) if scores[box].item() > 0.5]
    (boxes.sum() / len(kept)).backward()
    optimizer.step()
    optimizer.zero_grad()
