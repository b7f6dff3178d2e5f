"""Models that hide: jostle with no hints, beside an attack that reads the code."""

from common import SMOKE, case, causes, defences, few, main, needs, row, table, timed, zoo
from kit.published_defences import HARD, KINDS, LATER_KINDS, Purified
from kit.reference_attacks import survivors_of_stand_in

import jostle

EPS, INPUTS = 4 / 255, 100
BUDGET = 300 if SMOKE else None  # None is the default budget.


def against_references(cases, count=INPUTS):
    columns = "Defence", "Reference", "jostle", "Queries, over the plain network's", "Time", "Verdict"
    table(f"Robust inputs of {count} at 4/255", *columns)
    x, y = zoo.data("cifar10", few(count, 2))
    for name, build in cases.items():
        model = build().eval()
        report, seconds = timed(jostle.evaluate, model, x, y, eps=EPS, budget=BUDGET)
        bare, bare_seconds = timed(jostle.evaluate, model.plain, x, y, eps=EPS, budget=BUDGET)
        cost = float(report.queries.sum() / bare.queries.sum()), seconds / bare_seconds
        reference = int(survivors_of_stand_in(model, x, y, EPS, steps=few(40)).sum())
        row(f"`{name}`", reference, round(len(x) * report.robust_accuracy), *cost, causes(report))


@needs("cifar10_cnn_a_adv", "cifar10_cnn_a_mix4", "cifar10_resnet2b", "cifar10_resnet4b")
def hard():
    against_references(HARD)


@needs("cifar10_soap_base")
def purified():
    against_references({"purified": Purified}, count=20)


@needs("cifar10_cnn_a_adv", "cifar10_cnn_a_mix", "cifar10_resnet2b")
def further_kinds():
    against_references(KINDS)


@needs("cifar10_cnn_a_adv4", "cifar10_cnn_a_mix4", "cifar10_resnet4b")
def later_kinds():
    against_references(LATER_KINDS)


@needs("cifar10_cnn_a_adv")
def simple():
    """The reference follows the plain network's gradient, and the defended model judges."""
    net = zoo.load("cifar10_cnn_a_adv")

    def defended(defence):
        model = defences.Defended(net, defence)
        model.plain, model.stand_in = net, lambda x: net(x)
        return model

    every = defences.SAME_DECISIONS | defences.NEW_DECISIONS
    against_references({name: lambda d=d: defended(d) for name, d in every.items()})


@needs(*zoo.MODELS)
def false_alarms():
    table("The plain models", "Model", "eps", "On 20 inputs, five times", "On 200")
    for name in zoo.MODELS:
        model, x, y = case(name, 200)
        eps = 0.05 if "fc" in name else 0.3 if "mnist" in name else 2 / 255
        fifths = zip(x[:100].split(20), y[:100].split(20))
        parts = [jostle.evaluate(model, *fifth, eps=eps, effort="quick") for fifth in fifths]
        whole = jostle.evaluate(model, x, y, eps=eps, effort="quick")
        row(f"`{name}`", f"{eps:.3g}", ", ".join(sorted({causes(report) for report in parts})), causes(whole))


if __name__ == "__main__":
    main(__doc__, hard, purified, simple, further_kinds, later_kinds, false_alarms)
