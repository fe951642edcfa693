"""An exit handler hands an upload to the kernel at once, and waits for the answer."""

import atexit

from common_idle import trial
from common_uploads import start_server, upload

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

server = start_server()

trial(0.5)
atexit.register(upload, server)

# Expect: nothing
