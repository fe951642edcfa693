"""No step for five seconds, while a download trickles in."""

import socket
import threading
import time

from common import cpu_job, update

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

model, optimizer, x = cpu_job()
for _ in range(5):
    update(model, optimizer, x)

ours, theirs = socket.socketpair()


def serve():
    for _ in range(50):
        time.sleep(0.1)
        theirs.send(bytes(2000))
    theirs.close()


threading.Thread(target=serve).start()
while ours.recv(1 << 16):
    pass

# Expect: nothing
