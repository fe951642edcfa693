"""An upload that writes as a TLS library does, and none of whose connections lasts long enough to be seen twice."""

import os
import socket
import time

from common_idle import trial
from common_uploads import start_server

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

server = start_server()

trial(0.5)
for _ in range(100):
    with socket.create_connection(server) as connection:
        os.write(connection.fileno(), bytes(3000))
    time.sleep(0.06)

# Expect: nothing
