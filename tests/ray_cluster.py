"""Run a program beside a real Ray cluster, in a network namespace that has nothing but loopback.

Ray's start-up asks cloud metadata addresses where it is, unless it finds a bootstrap file that says "local".
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def available():
    return bool(shutil.which("unshare")) and subprocess.run([*_ISOLATED, "true"], capture_output=True).returncode == 0


def run_isolated(program, *arguments):
    """Returns what the program printed."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
        settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "OMP_NUM_THREADS": "1"}
        path = os.pathsep.join(
            [str(Path(__file__).parent), str(Path(program).parent), os.environ.get("PYTHONPATH", "")]
        )
        environment = os.environ | settings | {"HOME": home, "PYTHONPATH": path}
        command = [*_ISOLATED, sys.executable, str(program), *map(str, arguments)]
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


def start(cpus):
    """For the isolated program alone. Returns the cluster's address."""
    import ray

    assert Path.home().joinpath("ray_bootstrap_config.yaml").exists()
    options = {"include_dashboard": False, "object_store_memory": 200 * 2**20, "_temp_dir": str(Path.home())}
    return ray.init(address="local", num_cpus=cpus, num_gpus=0, **options).address_info["address"]
