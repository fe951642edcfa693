"""A module hangs, and a logger begins to send only then."""

import time

from common_idle import trial
from common_uploads import in_thread, send_metrics, start_server
from torch import nn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}


def hang():
    time.sleep(1000)  # culprit


server = start_server()

layer = nn.Identity()
layer.register_forward_hook(lambda *_: hang())
trial(0.5)
in_thread(send_metrics, server)
layer(0)

# Expect: error[stuck-step]
