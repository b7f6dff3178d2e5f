"""Run a set of benchmarks, each in a process of its own on one thread, and say which could not run."""

import argparse
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

FOLDER = Path(__file__).resolve().parent

# These print the README's figures. The slowest come first, so that two cores finish at about the same time.
HEADLINES = [
    "speed.py autoattack",
    "proofs.py cifar10",
    "queries.py scores l2",
    "distances.py optimal",
    "labels.py linf",
    "evaluation.py labels_only",
    "transforms.py rotation_and_shift",
]
EVERYTHING = [
    "speed.py",
    "evaluation.py",
    "queries.py",
    "rounding.py",
    "distances.py",
    "floor.py",
    "labels.py",
    "see_through.py",
    "proofs.py",
    "attacks.py",
    "drop_ins.py",
    "transforms.py",
    "patches.py",
    "scans.py",
    "text.py",
    "table_rules.py",
    "steps.py",
    "adapters.py",
    "scale.py",
]
SETS = {"short": HEADLINES, "long": EVERYTHING}


def finished(command, flags):
    """Return the command's heading and output as one text, and whether it succeeded."""
    file, *sections = shlex.split(command)
    start = time.monotonic()
    process = subprocess.run(
        [sys.executable, FOLDER / file, *sections, *flags],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    heading = f"## {' '.join(['python', f'benchmarks/{command}', *flags])} ({time.monotonic() - start:.0f} s)"
    return f"{heading}\n\n{process.stdout}", process.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SETS, help="short prints the README's figures, and long prints every table")
    parser.add_argument("--jobs", type=int, default=2, help="how many benchmarks run at once")
    for flag in ("--list", "--download", "--smoke"):
        parser.add_argument(flag, action="append_const", const=flag, dest="flags", help="pass this to each benchmark")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1.")
    commands, failed = SETS[arguments.set], []
    print(f"Each of these is printed when it ends: {', '.join(commands)}.\n", flush=True)
    pool = ThreadPoolExecutor(arguments.jobs)
    try:
        started = {pool.submit(finished, command, arguments.flags or []): command for command in commands}
        for future in as_completed(started):
            text, succeeded = future.result()
            print(text, flush=True)
            if not succeeded:
                failed.append(started[future])
    finally:
        pool.shutdown(cancel_futures=True)  # After Ctrl-C, the benchmarks that are waiting must not start.
    if failed:
        sys.exit(f"These did not finish, for the reasons above: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
