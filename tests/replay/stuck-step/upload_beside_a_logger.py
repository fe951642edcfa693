"""The job waits for a thread that uploads, while a logger sends metrics as it did during training."""

from common_idle import trial
from common_uploads import in_thread, send_metrics, start_server, upload

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

server = start_server()

in_thread(send_metrics, server)
trial(2)
in_thread(upload, server).join()

# Expect: nothing
