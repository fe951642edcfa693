"""A thread paces an upload, which goes on after the script's last line."""

from common_idle import trial
from common_uploads import in_thread, start_server, upload

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

server = start_server()

trial(0.5)
in_thread(upload, server, 250, 0.03, daemon=False)

# Expect: nothing
