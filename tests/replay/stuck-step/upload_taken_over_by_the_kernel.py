"""The job hands an upload to the kernel at once, and waits for the answer."""

from common_idle import trial
from common_uploads import start_server, upload

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 3}}

server = start_server()

trial(0.5)
upload(server)

# Expect: nothing
