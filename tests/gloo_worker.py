"""Run a module as `python -m` does, and fail if Gloo's threads outlive it.

Such a thread aborts the process if it drops a tensor while Python exits, which is too rare to test.
"""

import runpy
import sys
from pathlib import Path

del sys.argv[0]
try:
    kept_until_exit = runpy.run_module(sys.argv[0], run_name="__main__")
finally:  # A command ends by raising SystemExit.
    threads = [name.read_text().strip() for name in Path("/proc/self/task").glob("*/comm")]
    assert not [name for name in threads if "gloo" in name], threads
