"""Runs Python's command lines in copies of one process, which saves each the slowest imports.

It never imports this package or a host. A request is a line of JSON, and the answer an exit status.
"""

import gc
import json
import os
import runpy
import sys

gc.disable()
import scipy.linalg  # noqa: E402, F401
import sklearn.utils.extmath  # noqa: E402, F401
import torch._dynamo  # noqa: E402, F401

gc.freeze()
gc.enable()
gc.set_threshold(100_000)

while line := sys.stdin.readline():
    if not os.fork():
        break
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
else:
    os._exit(0)

arguments, cwd, environment, streams = json.loads(line)
for number, name in enumerate(streams):
    os.dup2(os.open(name, os.O_RDWR), number)
os.chdir(cwd)
os.environ.clear()
os.environ.update(environment)
first, *rest = arguments
folder = cwd if first in ("-c", "-m") else os.path.dirname(os.path.abspath(first))
sys.path[:1] = folder, *environment["PYTHONPATH"].split(os.pathsep)
if first == "-c":
    sys.argv = [first, *rest[1:]]
    sys.modules["__main__"] = main = type(sys)("__main__")
    exec(rest[0], vars(main))
elif first == "-m":
    sys.argv = rest
    runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
else:
    sys.argv = arguments
    runpy.run_path(os.path.abspath(first), run_name="__main__")
