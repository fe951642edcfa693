"""A DataLoader hangs, while a logger goes on sending."""

import time

from common_idle import trial
from common_uploads import in_thread, send_metrics, start_server
from torch.utils.data import DataLoader

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}


def hang():
    time.sleep(1000)  # culprit


in_thread(send_metrics, start_server())
trial(0.5)
next(iter(DataLoader([0], collate_fn=lambda _: hang())))

# Expect: error[stuck-step]
# Mentions: in data
