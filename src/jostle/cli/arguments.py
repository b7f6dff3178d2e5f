"""The commands' arguments, and the exit statuses."""

import argparse

import jostle
from jostle.cli.gate_options import KeepHighest
from jostle.cli.input_arguments import MODEL, add_data_options, add_model_options
from jostle.cli.values import class_share, fraction, levels, numbers, radii, threat, threshold
from jostle.models.output_kinds import KINDS

DONE, BELOW_GATE, BAD_INPUT, INCONCLUSIVE, INTERRUPTED = 0, 1, 2, 3, 130
STATUSES = {"passed": DONE, "failed": BELOW_GATE, "inconclusive": INCONCLUSIVE}


def _evaluate_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", help=MODEL)
    command.add_argument("data", help="a folder of images, or an .npz, .npy, .safetensors, .csv or .parquet file")
    command.add_argument("--out", metavar="DIR", help="write the reports and examples here; resumes a run that stopped")
    command.add_argument(
        "--config",
        metavar="TOML",
        help="any of these arguments, from a file; the command line wins, but the gates of both apply",
    )

    add = command.add_argument_group("gates and CI").add_argument
    add("--min-robust-accuracy", action=KeepHighest, type=fraction, metavar="SHARE", help="exit with 1 below this")
    add(
        "--min-class-accuracy",
        action="append",
        type=class_share,
        metavar="[CLASS=]SHARE",
        help="the same for the robust accuracy of every class, or of one; may be repeated",
    )
    add("--junit", metavar="FILE", help="write the verdict and the gates as JUnit XML")
    add("--markdown", metavar="FILE", help="write a summary for a pull request")

    add = command.add_argument_group("proofs").add_argument
    add("--prove", nargs="?", const=True, type=float, metavar="SECONDS", help="prove a network too (default: 10 each)")
    add("--no-prove", dest="prove", action="store_const", const=False, help="not even trees and linear models")
    add(
        "--min-proved-accuracy",
        action=KeepHighest,
        type=fraction,
        metavar="SHARE",
        help="exit with 1 if less is proved; implies --prove",
    )

    add = command.add_argument_group("the threat").add_argument
    add("--eps", type=radii, help="8/255, or several radii, or 10%% for a table (default: find the smallest)")
    several = "or several, as linf,l2, with an --eps for each"
    add("--norm", type=str.lower, default="linf", help=f"linf, l2, l1 or l0 (pixels); {several}")
    add("--threat", type=threat, metavar="KIND[=AMOUNT]", help="for pictures, in place of --eps: rotate=30, or rotate")
    add("--bounds", type=numbers, metavar="LOW,HIGH", help="the valid range (default: 0,1; write --bounds=-1,1)")
    add("--levels", type=levels, metavar="N|off", help="search N evenly spaced values; off ignores the 8-bit grid")
    add("--features", metavar="TOML", help="what may change in each column of a table")

    add = command.add_argument_group("what counts as fooled").add_argument
    add("--target", metavar="CLASS", help="the class to reach (default: any wrong one)")
    add("--reject", metavar="CLASS", help="the class or label that means no answer; reaching it is no success")
    add("--top-k", type=int, metavar="K", help="right means among the K highest")
    add("--threshold", type=threshold, metavar="T", help="the probability, or raw score, past which it is yes")
    add("--multi-label", action="store_true", help="each score is its own yes or no, and one wrong tag is a success")

    add_data_options(command)

    add = command.add_argument_group("the search").add_argument
    add("--effort", default="standard", type=str.lower, choices=("quick", "standard", "thorough"))
    add("--budget", type=int, metavar="N", help="the most model rows for one input (default: follows the effort)")
    add("--max-queries", type=int, metavar="N", help="the most model rows in all, retries included; lowers the budget")
    add("--dry-run", action="store_true", help="print the most that the run can cost, and send no query")
    add("--attacks", metavar="NAMES", help="further attacks to run, such as apgd,square or file.py:name")
    add("--candidates", action="append", metavar="FILE", help="points that another tool found; may be repeated")
    add("--verbose", action="store_true", help="say which stage ran, on how many inputs, and why")
    add("--seed", type=int, default=0)
    add("--surrogate", action="append", metavar="MODEL", help="a differentiable model like this one; may be repeated")
    add("--output", choices=KINDS, help="what the model returns (default: worked out)")
    add("--keep-mode", action="store_true", help="leave a module in training mode, as for MC dropout")
    add("--ray", metavar="ADDRESS", help="spread the work over a Ray cluster that is already running")
    add_model_options(command)


def _compare_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("runs", nargs="+", metavar="RUN", help="two run folders or more, the old one first")
    command.add_argument("--names", metavar="NAMES", help="what to call the runs: a,b (default: their folders)")
    command.add_argument("--markdown", metavar="FILE", help="write a summary for a pull request")
    command.add_argument("--latex", metavar="FILE", help="write a table for a paper")
    command.add_argument("--html", metavar="FILE", help="write one page, with the curves together")


def parser() -> argparse.ArgumentParser:
    statuses = "exit status: 0 done, 1 below a gate, worse or not confirmed, 2 bad input, 3 inconclusive"
    top = argparse.ArgumentParser(prog="jostle", description=jostle.__doc__, epilog=statuses)
    top.add_argument("--version", action="version", version=f"jostle {jostle.__version__}")
    commands = top.add_subparsers(dest="command", required=True)

    demo = commands.add_parser("demo", help="break a model that plain PGD calls robust")
    demo.add_argument("--out", metavar="DIR", help="write the reports here")
    _evaluate_options(commands.add_parser("evaluate", help="measure robust accuracy, and check it", epilog=statuses))
    _compare_options(commands.add_parser("compare", help="test whether a run is worse than another", epilog=statuses))

    verify = commands.add_parser("verify", help="recount the examples in a run folder, with no attack")
    verify.add_argument("folder")
    verify.add_argument("model", help=MODEL)
    add_model_options(verify)

    features = commands.add_parser("features", help="write a starting features.toml for a table")
    features.add_argument("data", help="a .csv or .parquet file")
    features.add_argument("--label", metavar="COLUMN", help="the column that holds the labels")
    features.add_argument("--out", dest="file", default="features.toml", help="(default: features.toml)")
    return top
