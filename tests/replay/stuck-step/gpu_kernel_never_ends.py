"""A kernel hangs in step 5. It is named while the host waits for it, after that step's update."""

from common import gpu_job

SETUP = {
    "gpu": {"hang": "softmax_warp_backward@5"},
    "env": {"STALLWATCH_GPU": "always", "STALLWATCH_STUCK_AFTER": 3},
    "kill_at": "waits for the GPU",
}

model, optimizer, x = gpu_job()
while True:
    optimizer.zero_grad()
    loss = model(x).softmax(1).sum()
    loss.backward()
    optimizer.step()
    loss.item()  # culprit

# Expect: error[stuck-step]
# Mentions: error[stuck-step]: step 6:
# Mentions: softmax_warp_backward
