"""Before any training, the job waits for the lock that an interrupted build of an extension has left."""

from pathlib import Path

from torch.utils.file_baton import FileBaton

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}

Path("lock").touch()
FileBaton("lock").wait()  # culprit

# Expect: error[stuck-step]
# Mentions: stale lock
