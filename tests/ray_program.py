"""Evaluate on a cluster whose worker is killed in mid-run, from Python and from a second process's command line."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import ray_cluster
from helpers import linear_case

import jostle

folder = Path(sys.argv[1])
model, x, y = linear_case(count=400)
calls = []


def mortal(batch):
    calls.append(1)
    (folder / f"worker-{os.getpid()}").touch()
    if len(calls) == 150 and not (folder / "killed").exists():
        (folder / "killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return model(batch)


address = ray_cluster.start(cpus=2)
jostle.evaluate(mortal, x, y, eps=0.02, effort="quick", out=folder / "python", ray=True)

np.savez(folder / "data.npz", x=x, y=y)
(folder / "model.py").write_text("from helpers import Linear\nclass Net(Linear): pass\nnet = Net((3, 6, 6))\n")
command = f"evaluate model.py:net data.npz --eps 0.02 --effort quick --out command --ray {address}"
subprocess.run([sys.executable, "-m", "jostle", *command.split()], cwd=folder, check=True)
