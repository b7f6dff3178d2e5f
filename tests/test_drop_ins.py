"""FGSM, BIM, PGD, PGDL2, APGD, APGDT and Square, against torchattacks and in the places where people use them."""

import copy
import inspect
import math
import pickle
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from helpers import Around, Recorder, accuracy, linear_case
from torch import nn

from jostle import InputError, compat
from jostle.compat import APGD, APGDT, BIM, FGSM, PGD, PGDL2, MultiAttack, Square
from jostle.demo import Posterised

FIXED_STEPS, SEARCHES = [FGSM, BIM, PGD, PGDL2], [APGD, APGDT, Square]
WITH_GRADIENTS = [*FIXED_STEPS, APGD, APGDT]
STRONG = {
    FGSM: {"eps": 0.3},
    BIM: {"eps": 0.3, "alpha": 0.05},
    PGD: {"eps": 0.3, "alpha": 0.08},
    PGDL2: {"eps": 2.0, "alpha": 0.5},
    APGD: {"eps": 0.3},
    APGDT: {"eps": 0.3},
    Square: {"eps": 0.3, "n_queries": 300},
}
MEAN, STD = 0.3, 0.4


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def torchattacks():
    return pytest.importorskip("torchattacks", reason="needs the peer: pip install --no-deps torchattacks")


def strong(kind, model, **settings):
    return kind(model, **STRONG[kind] | settings)


def from_seed(attack, x, y, seed=1):
    torch.manual_seed(seed)
    return attack(x, y)


def standardised(model):
    return Around(model, lambda net, z: net(z * STD + MEAN))


def network_in_training():
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Dropout(0.2), nn.Flatten(), nn.Linear(144, 10)
    return nn.Sequential(*layers)


def distances(found, x, order):
    return (found.double() - x.double()).flatten(1).norm(order, dim=1)


@pytest.mark.parametrize("kind", FIXED_STEPS + SEARCHES)
def test_signatures_and_attributes_are_torchattacks(kind, digits, torchattacks):
    peer = getattr(torchattacks, kind.__name__)
    ours, theirs = ([(p.name, p.default) for p in inspect.signature(c).parameters.values()] for c in (kind, peer))
    assert ours == theirs
    assert repr(kind(digits[0])) == repr(peer(digits[0])).replace("target_class=None, ", "")
    assert kind(digits[0]).supported_mode == peer(digits[0]).supported_mode


@pytest.mark.parametrize("mode", ["default", "function", "least likely", "label", "standardised", "mixup", "training"])
@pytest.mark.parametrize("kind", FIXED_STEPS)
def test_the_tensors_are_torchattacks(kind, mode, digits, torchattacks):
    model, x, y = digits
    if mode == "training":
        model = network_in_training()
    elif mode == "standardised":
        model, x = standardised(model), (x - MEAN) / STD
    elif mode == "mixup":
        y = torch.lerp(F.one_hot(y, 10).float(), F.one_hot(y.flip(0), 10).float(), 0.3)
    # Softened, so that no gradient is left to rounding.
    model = Around(model, lambda net, z: net(z) / 8)
    found = []
    for attack in (kind(model), getattr(torchattacks, kind.__name__)(model)):
        {
            "function": lambda a: a.set_mode_targeted_by_function(lambda _, labels: (labels + 1) % 10),
            "least likely": lambda a: a.set_mode_targeted_least_likely(2),
            "label": lambda a: a.set_mode_targeted_by_label(),
            "standardised": lambda a: a.set_normalization_used([MEAN], [STD]),
            "training": lambda a: a.set_model_training_mode(True, True, True),
        }.get(mode, id)(attack)
        found.append(from_seed(attack, x, y))
    assert (found[0] - x).abs().max() > 0.03
    assert torch.allclose(*found, rtol=0, atol=1e-4 if kind is PGDL2 else 1e-6)


def test_bim_counts_its_own_steps(digits, torchattacks):
    for eps in (4 / 255, 0.3):
        assert BIM(digits[0], eps, steps=0).steps == torchattacks.BIM(digits[0], eps, steps=0).steps
    assert BIM(digits[0], 0.001, steps=0).steps == 1


@pytest.mark.parametrize("kind", FIXED_STEPS + SEARCHES)
def test_they_fool_within_eps_in_any_autograd_mode(kind, digits):
    model, x, y = digits
    attack = pickle.loads(pickle.dumps(strong(kind, model)))
    with torch.inference_mode():
        found = attack(x.clone(), y.clone())
    assert accuracy(model, found, y) < 0.1
    assert distances(found, x, 2 if kind is PGDL2 else math.inf).max() <= attack.eps
    assert found.min() >= 0 and found.max() <= 1 and not found.requires_grad
    assert attack(x[:0], y[:0]).shape == x[:0].shape


@pytest.mark.parametrize("kind", FIXED_STEPS + SEARCHES)
def test_any_rank_output_and_dtype_without_labels(kind):
    model, x, y = linear_case(shape=(12,), classes=2)
    found = strong(kind, lambda z: {"probs": model(z).softmax(1)})(x.half())
    assert found.dtype == torch.float16 and accuracy(model, found, y) < 0.1


@pytest.mark.parametrize("kind", FIXED_STEPS)
def test_one_whole_pass_for_each_step_also_for_mistakes(kind, digits):
    inner, x, y = digits
    model, wrong = Recorder(Around(inner, lambda net, z: net(z) / 8)), (y + 1) % 10
    found = kind(model)(x, wrong)
    assert [len(batch) for batch in model.batches] == [len(x)] * (1 if kind is FGSM else 10)
    before, after = (F.cross_entropy(inner(z), wrong, reduction="none") for z in (x, found))
    assert (after > before).all()


@pytest.mark.parametrize("kind", [PGD, PGDL2])
def test_starts_are_fresh_and_follow_the_seed(kind, digits):
    model, x, y = digits
    attack = kind(model, steps=0)
    first, second = from_seed(attack, x, y), attack(x, y)
    assert torch.equal(first, from_seed(attack, x, y)) and not torch.equal(first, second)
    attack.random_start = False
    assert torch.equal(attack(x, y), x)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("kind", [*FIXED_STEPS, APGD])
def test_a_training_step_is_not_disturbed(kind, training, digits):
    _, x, y = digits
    model = network_in_training()
    pending = F.cross_entropy(model(x), y)  # as in TRADES, whose clean pass comes first
    state, attack = copy.deepcopy(model.state_dict()), kind(model)
    attack.set_model_training_mode(training, training, training)
    assert not torch.equal(attack(x, y), x)
    assert all(part.training for part in model.modules())
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    pending.backward()


def test_a_last_layer_that_starts_at_zero_does_not_stop_training(digits):
    _, x, y = digits
    model = network_in_training()
    for weight in model[-1].parameters():
        nn.init.zeros_(weight)
    with pytest.warns(UserWarning, match="could not attack"):
        PGD(model)(x, y)


def test_a_lone_logit_may_leave_the_unit_range():
    x, y = torch.full((4, 3), 0.5), torch.ones(4).long()
    found = BIM(lambda z: z.sum(1) - 1.45, eps=0.1)(x, y)
    assert torch.allclose(found, x - 10 * 2 / 255)


@pytest.mark.parametrize("kind", WITH_GRADIENTS)
@pytest.mark.parametrize(
    "defence",
    [
        lambda net, z: net(z.detach()),
        lambda net, z: net(z.detach()) + torch.zeros(10, requires_grad=True),
        lambda net, z: Posterised(net)(z),
        lambda net, z: net(z) + (0 * z).sqrt().sum(),
    ],
    ids=["no graph", "cut graph", "zero", "nan"],
)
def test_no_gradient_is_an_error(kind, defence, digits):
    model, x, y = digits
    with pytest.raises(InputError, match=f"{kind.__name__} needs a gradient.*jostle.evaluate"):
        kind(Around(model, defence), eps=0.01)(x, y)


@pytest.mark.parametrize("kind", WITH_GRADIENTS)
def test_some_inputs_without_a_gradient_are_a_warning(kind):
    model, x, y = linear_case()
    x[:, 0, 0, 0] = torch.arange(len(x)) % 2
    partly = Around(model, lambda net, z: net(torch.where(z[:, :1, :1, :1] > 0.5, z.detach(), z)))
    with pytest.warns(UserWarning, match="could not attack some"):
        assert kind(partly, eps=0.01)(x, y).isfinite().all()


@pytest.mark.parametrize("kind", WITH_GRADIENTS)
def test_confidence_does_not_hide_the_gradient(kind, digits):
    model, x, y = digits
    assert accuracy(model, strong(kind, Around(model, lambda net, z: 1e4 * net(z)))(x, y), y) < 0.1


@pytest.mark.parametrize("kind", [BIM, PGD, PGDL2, Square])
def test_random_targets_are_reached(kind, digits):
    model, x, y = digits
    attack = strong(kind, model, eps=3.0 if kind is PGDL2 else 0.5)
    attack.set_mode_targeted_random(quiet=True)
    assert accuracy(model, from_seed(attack, x, y), from_seed(attack.get_target_label, x, y)) > 0.8


@pytest.mark.parametrize(("norm", "order", "eps"), [("Linf", math.inf, 0.08), ("L2", 2, 0.5)])
@pytest.mark.parametrize("kind", SEARCHES)
def test_a_search_returns_an_example_or_the_input(kind, norm, order, eps, digits, capsys):
    model, x, y = digits
    y = torch.cat([(y[:5] + 1) % 10, y[5:]])
    generator = torch.get_rng_state()
    found = strong(kind, model, norm=norm, eps=eps, verbose=True)(x, y)
    assert torch.equal(generator, torch.get_rng_state())
    right, fooled = model(x).argmax(1) == y, model(found).argmax(1) != y
    assert 0 < (right & fooled).sum() < right.sum()
    assert torch.equal(distances(found, x, order) > 0, right & fooled)
    assert distances(found, x, order).max() <= eps
    assert f"{int(fooled.sum())} of 60 inputs fooled, {int((~right).sum())} of them" in capsys.readouterr().out


@pytest.mark.parametrize("kind", [APGD, APGDT])
def test_auto_pgd_is_as_strong_as_torchattacks(kind, digits, torchattacks):
    model, x, y = digits
    ours, theirs = (getattr(library, kind.__name__)(model, eps=0.1)(x, y) for library in (compat, torchattacks))
    assert accuracy(model, ours, y) <= accuracy(model, theirs, y) < 0.9


@pytest.mark.parametrize(
    ("kind", "settings", "passes"),
    [
        (APGD, {"steps": 3, "n_restarts": 2, "eot_iter": 5}, 4 * 2 * 5),
        (APGDT, {"steps": 3, "n_restarts": 2, "n_classes": 3}, 4 * 2 * 2),
        (APGDT, {"steps": 3}, 4 * 3),
        (Square, {"n_queries": 7, "n_restarts": 3}, 8 * 3),
        (Square, {"n_queries": 7, "norm": "L2"}, 8),
    ],
)
def test_counts_are_kept_exactly(kind, settings, passes):
    inner, x, y = linear_case(count=3)
    model = Recorder(inner)
    kind(model, eps=1e-5, **settings)(x, y)
    assert len(model.rows) == len(x) * (1 + passes)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        *[(kind, change) for kind in SEARCHES for change in ({"seed": 1}, {"seed": None})],
        *[(kind, {"rho": 0.0}) for kind in (APGD, APGDT)],
        (APGD, {"loss": "dlr"}),
        *[(Square, change) for change in ({"loss": "ce"}, {"p_init": 0.1}, {"resc_schedule": False})],
        (PGDL2, {"eps_for_division": 0.1}),
    ],
)
def test_each_setting_changes_what_is_asked(kind, change):
    linear, x, _ = linear_case(count=8)
    inner = Around(linear, lambda net, z: net(z + 0.01 * (3000 * z).sin()))  # so that some steps lose ground
    y = inner(x).argmax(1)
    asked, length = [], {"n_queries": 20} if kind is Square else {"steps": 25}
    for settings in ({}, {}, change):
        model = Recorder(inner)
        from_seed(kind(model, eps=0.02, **length, **settings), x, y)
        asked.append(model.rows)
    assert torch.equal(asked[0], asked[1]) and not torch.equal(asked[0], asked[2])


def test_eot_sees_through_noise(digits):
    model, x, y = digits
    noisy = Around(model, lambda net, z: net(z + 5 * torch.randn_like(z) * (z - z.detach())))
    single, averaged = (APGD(noisy, eps=0.15, eot_iter=draws)(x, y) for draws in (1, 20))
    assert accuracy(model, averaged, y) < accuracy(model, single, y) - 0.2


def with_one_mistake(count=40):
    """The first label is wrong, so that an attack sees the model repeat a mistake before it takes a step."""
    model, x, y = linear_case(count=count)
    y[0] = (y[0] + 1) % 4
    return model, x, y


def lying_once(model, rows):
    """The model gives some rows another class in its third call, which is the first call of the search."""
    calls = []

    def answer(net, z):
        calls.append(z)
        scores = net(z)
        if len(calls) == 3:
            return torch.cat([scores[:rows].roll(1, 1), scores[rows:]])
        return scores

    return Around(model, answer)


@pytest.mark.parametrize("kind", SEARCHES)
def test_successes_are_verified_together_by_a_fresh_call(kind):
    inner, x, y = with_one_mistake()
    model = Recorder(inner)
    found = strong(kind, model)(x, y)
    assert accuracy(inner, found, y) == 0 and torch.equal(model.batches[-1], found[1:])


@pytest.mark.parametrize("kind", SEARCHES)
def test_an_input_whose_success_is_refuted_is_attacked_again(kind):
    model, x, y = with_one_mistake()
    assert accuracy(model, strong(kind, lying_once(model, len(x)))(x, y), y) == 0


def test_a_model_that_turns_out_random_at_the_end_gets_the_closest_points_too():
    model, x, y = with_one_mistake()
    found = APGD(lying_once(model, 1), eps=1e-4)(x, y)
    assert (distances(found, x, 2)[1:] > 0).all()


@pytest.mark.parametrize("shape", [(3, 9, 7), (9, 7, 3), (9, 7)])
def test_square_first_changes_one_window_in_every_channel(shape):
    inner, x, y = linear_case(shape, count=20)
    model = Recorder(inner)
    Square(model, eps=1e-5, n_queries=1, p_init=0.3)(x, y)
    changed = model.batches[2] != model.batches[1]
    if len(shape) == 3:
        changed = changed.any(1 + shape.index(3))
    spans = [[int(line.max() - line.min()) + 1 for line in one.nonzero().T] for one in changed]
    assert torch.tensor(spans).amax(0).tolist() == [5, 4]
    assert changed.any(0).float().mean() > 0.8  # Each input has its own window.


def test_square_in_l2_spends_the_whole_radius_on_each_trial():
    inner, x, _ = linear_case((3, 12, 12), count=5)
    x, model = x / 2 + 0.25, Recorder(inner)
    Square(model, norm="L2", eps=0.01, n_queries=60)(x, inner(x).argmax(1))
    lengths = torch.stack([distances(trial, x, 2) for trial in model.batches[1:]])
    assert len(lengths) == 61 and torch.allclose(lengths, torch.tensor(0.01).to(lengths), rtol=0.01)


def test_square_in_l2_is_no_weaker_than_the_peer_on_a_public_model(zoo, torchattacks):
    model, (x, y) = zoo.load("mnist_fc2"), (part[:128] for part in zoo.data("mnist"))
    ours, theirs = (kind(model, "L2", 0.8, 500)(x, y) for kind in (Square, torchattacks.Square))
    assert accuracy(model, ours, y) <= accuracy(model, theirs, y)


def test_the_searches_import_nothing_heavy():
    program = """
import sys, torch, jostle
model, x = torch.nn.Linear(12, 4), torch.rand(5, 12)
for attack in jostle.APGD(model), jostle.Square(model, "L2", n_queries=5), jostle.SPSA(model, nb_iter=1):
    attack(x)
print(*{"sympy", "torch._dynamo", "pandas", "scipy"} & sys.modules.keys())
"""
    assert not subprocess.check_output([sys.executable, "-c", program]).strip()


def test_a_random_model_gets_the_closest_point_even_without_a_sure_success(digits):
    model, x, y = digits
    noisy = Around(model, lambda net, z: net(z + 0.2 * torch.randn_like(z)))
    found = APGD(noisy, eps=0.03)(x, y)
    assert (distances(found, x, 2) > 0).float().mean() > 0.7


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (FGSM, "eps", 8),
        (BIM, "alpha", -0.1),
        (PGD, "alpha", "2/255"),
        (PGD, "steps", 2.5),
        (PGDL2, "eps_for_division", -1),
        (APGD, "norm", "L1"),
        (APGD, "loss", "margin"),
        (APGD, "rho", 2),
        (APGD, "eot_iter", 0),
        (APGD, "seed", "a"),
        (APGDT, "n_classes", 1),
        (APGDT, "n_restarts", 0),
        (Square, "loss", "dlr"),
        (Square, "n_queries", 0),
        (Square, "p_init", 80),
    ],
)
def test_bad_settings_are_refused(kind, name, value, digits):
    model, x, y = digits
    with pytest.raises(InputError, match=f"{name} is"):
        kind(model, **{name: value})(x, y)


@pytest.mark.parametrize("kind", [PGD, APGD])
def test_bad_data_is_refused(kind, digits):
    model, x, y = digits
    with pytest.raises(InputError, match="set_normalization_used"):
        kind(model)(x - 0.5, y)
    with pytest.raises(InputError, match="NaN"):
        kind(model)(x / 0, y)
    with pytest.raises(InputError, match="has 10 classes"):
        kind(model)(x, y + 5)


@pytest.mark.parametrize("kind", [PGD, PGDL2, APGD])
def test_saved_bytes_stay_within_eps(kind, digits, tmp_path):
    model, x, y = digits
    x, attack = (x * 255).round() / 255, strong(kind, model)
    percent, *_ = attack.save([(x, y)], tmp_path / "found.pt", False, True, save_type="int")
    ((found, _),) = attack.load(tmp_path / "found.pt")
    assert percent == pytest.approx(100 * accuracy(model, found, y)) and percent < 10
    assert distances(found, x, 2 if kind is PGDL2 else math.inf).max() <= attack.eps + 1e-6


def test_together_on_standardised_inputs(digits):
    inner, x, y = digits
    model = standardised(inner)
    attack = MultiAttack([FGSM(model, 0.03), PGD(model, 0.06), APGD(model, eps=0.1), strong(Square, model)])
    attack.set_normalization_used([MEAN], [STD])
    _, rates, *_ = attack.save([((x - MEAN) / STD, y)], verbose=False, return_verbose=True)
    assert rates == sorted(set(rates)) and rates[-1] > 90


def test_a_subclass_may_supply_the_logits(digits):
    model, x, y = digits

    class Helpful(BIM):
        def get_logits(self, inputs):
            return -self.model(inputs)

    assert F.cross_entropy(model(Helpful(model)(x, y)), y) < F.cross_entropy(model(x), y)
