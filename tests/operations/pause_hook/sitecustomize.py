"""Blocks each job just before it stores its report, for as long as the file `$TEST_PAUSE_FILE` exists.

Python imports this module at startup when its directory is on PYTHONPATH. It lets a test inject a fault into
a running job, however fast the job is. Only the job thread blocks, so lease renewal continues.
"""

import os
import sys
import time
from pathlib import Path

_PAUSE_FILE = Path(os.environ["TEST_PAUSE_FILE"])


def _pause_before_report(event, arguments):
    """Audit hook: wait at the hard link that commits a report to a store in the pause file's directory."""
    if event == "os.link":
        destination = Path(arguments[1])
        if destination.name.endswith(".report.jsonl") and destination.is_relative_to(_PAUSE_FILE.parent):
            while _PAUSE_FILE.exists():
                time.sleep(0.02)


sys.addaudithook(_pause_before_report)
