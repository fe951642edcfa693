"""An exit handler waits for an upload that began during training."""

import atexit

from common_idle import trial
from common_uploads import in_thread, start_server, upload

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

server = start_server()

atexit.register(in_thread(upload, server, 200, 0.04).join)
trial(2)

# Expect: nothing
