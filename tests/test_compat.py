import copy
import math
import pickle

import pytest
import torch
from helpers import Recorder, accuracy, linear_case
from torch import nn

import jostle
from jostle import SPSA, Attack, MarginalLoss, MultiAttack

QUICK = {"nb_iter": 20, "nb_sample": 32, "max_batch_size": 2048}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def torchattacks():
    return pytest.importorskip("torchattacks", reason="needs the peer: pip install --no-deps torchattacks")


def test_defaults_really_attack(digits):
    model, x, y = digits
    assert accuracy(model, SPSA(model, eps=0.3)(inputs=x, labels=y), y) == 0


def test_the_estimate_agrees_with_autograd(digits):
    model, x, y = digits
    attack, x = SPSA(model), (0.1 + 0.8 * x[:4]).requires_grad_()
    (exact,) = torch.autograd.grad(attack.loss(model(x), y[:4]).sum(), x)
    estimate = attack.spsa_grad(x, y[:4], 1e-3, 8192, 4096)
    assert ((estimate - exact).flatten(1).norm(dim=1) < 0.15 * exact.flatten(1).norm(dim=1)).all()


def test_the_estimate_is_whole_at_the_bounds():
    model, x, y = linear_case(count=4, classes=2)
    attack, x = SPSA(model), x.round().requires_grad_()
    (exact,) = torch.autograd.grad(attack.loss(model(x), y).sum(), x)
    estimate = attack.spsa_grad(x, y, 0.01, 8192, 4096)
    assert ((estimate - exact).flatten(1).norm(dim=1) < 0.2 * exact.flatten(1).norm(dim=1)).all()


def test_reaches_the_optimum_of_a_linear_model():
    model, x, y = linear_case(shape=(12,), count=8, classes=2)
    found = SPSA(model, eps=0.05, early_stop=False, max_batch_size=4096)(x, y)
    assert torch.allclose(MarginalLoss("none")(model(found), y), model.best_margins(x, y, 0.05).amax(1), atol=0.01)


def test_given_values_are_honoured_exactly():
    inner, x, _ = linear_case(count=3)
    model, x = Recorder(inner), 0.25 + x / 2
    found = SPSA(model, 0.2, 0.03, 0.01, 1, 5, 7, early_stop=False)(x, inner(x).argmax(1))
    assert max(map(len, model.batches)) == 7
    probes = model.rows[3:33].view(3, 10, *x.shape[1:]) - x[:, None]
    assert torch.allclose(probes.abs(), torch.tensor(0.03), atol=1e-6)
    assert not torch.equal(probes[0].sign(), probes[1].sign())
    assert torch.allclose((found - x).abs(), torch.tensor(0.01), atol=1e-5)


def test_early_stop_saves_queries(digits):
    inner, x, y = digits
    spent = []
    for early_stop in (True, False):
        model = Recorder(inner)
        assert accuracy(inner, SPSA(model, eps=0.3, early_stop=early_stop, **QUICK)(x, y), y) == 0
        spent.append(len(model.rows))
    assert spent[1] >= 60 * 20 * 64 > 4 * spent[0]


def test_settings_are_read_at_call_time_and_shown(digits):
    model, x, y = digits
    attack = SPSA(model, 0.3, 0.01, 0.01, 1)
    assert repr(attack) == (
        "SPSA(model_name=Sequential, device=cpu, attack_mode=default, targeted=False, normalization_used=False, "
        "eps=0.3, delta=0.01, lr=0.01, nb_iter=1, nb_sample=128, max_batch_size=64, loss_fn=MarginalLoss(), "
        "early_stop=True)"
    )
    attack.nb_iter = 0
    assert torch.equal(attack(x, y), x)


def test_manual_seed_reproduces_a_copy(digits):
    model, x, y = digits
    attack, results = SPSA(model, eps=0.1, **QUICK), []
    for twin in (attack, copy.deepcopy(attack), pickle.loads(pickle.dumps(attack))):
        torch.manual_seed(3)
        results.append(twin(x, y))
    assert torch.equal(results[0], results[1]) and torch.equal(results[0], results[2])
    assert not torch.equal(results[0], attack(x, y))


@pytest.mark.parametrize("mode", ["by_function", "random", "least_likely", "by_label"])
def test_targeted_modes_reach_their_targets(digits, mode):
    model, x, y = digits
    attack = SPSA(model, eps=0.5, **QUICK)
    arguments = [lambda inputs, labels: (labels + 1) % 10] if mode == "by_function" else []
    getattr(attack, f"set_mode_targeted_{mode}")(*arguments, quiet=True)
    labels = (y + 3) % 10 if mode == "by_label" else y
    targets = attack.get_target_label(x, labels)
    assert (targets != y).all()
    if mode == "least_likely":
        assert torch.equal(targets, model(x).argmin(1))
    torch.manual_seed(0)
    assert accuracy(model, attack(x, labels), targets) > 0.95


def test_normalisation(digits):
    inner, x, y = digits

    def model(z):
        return inner(z * 0.25 + 0.5)

    attack, z = SPSA(model, eps=0.2, **QUICK), (x - 0.5) / 0.25
    with pytest.raises(ValueError, match="set_normalization_used"):
        attack(z, y)
    attack.set_normalization_used(0.5, 0.25)
    for bad_call in (lambda: attack(z, y + 20), lambda: attack(x, y), lambda: attack.forward(z, y)):
        with pytest.raises(jostle.InputError):
            bad_call()
    found = attack(z, y)
    assert accuracy(model, found, y) < 0.05 and (found - z).abs().max() == pytest.approx(0.8, abs=1e-5)
    attack.eps = 0
    assert torch.equal(attack(z, y), z)


def test_statistics_run_along_the_channels_of_a_video():
    attack = SPSA(nn.Identity())
    attack.set_normalization_used([0, 1, 2], [1, 1, 1])
    assert torch.equal(attack.normalize(torch.zeros(1, 3, 3, 2, 2))[0, :, 0, 0, 0], -torch.arange(3.0))


def test_training_modes_apply_during_the_attack_only():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 3)).eval()
    seen = set()
    model.register_forward_hook(lambda *_: seen.add(tuple(part.training for part in model)))
    attack = SPSA(model, eps=0.1, nb_iter=1, early_stop=False)
    attack.set_model_training_mode(True, True, False)
    attack(torch.rand(8, 4), torch.zeros(8))
    assert seen == {(True, True, False, True)}
    assert not any(part.training for part in model.modules()) and not model[1].running_mean.any()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("delta", 0),
        ("nb_sample", 0),
        ("eps", -0.1),
        ("eps", 8),
        ("max_batch_size", 0),
        ("lr", -1),
        ("loss_fn", MarginalLoss()),
    ],
)
def test_bad_settings_are_named(digits, name, value):
    attack = SPSA(digits[0])
    setattr(attack, name, value)
    with pytest.raises(ValueError, match=name):
        attack(*digits[1:])


def test_a_custom_loss_steers_the_search(digits):
    model, x, y = digits
    attack = SPSA(model, eps=0.5, **QUICK)
    sevens = (model(attack(x, y)).argmax(1) == 7).sum()
    attack.loss_fn = lambda logits, labels: logits.log_softmax(1)[:, 7]
    assert (model(attack(x, y)).argmax(1) == 7).sum() > 3 * sevens


def test_linf_clamp_works_in_place():
    dx = torch.tensor([[0.5, -0.5, 0.5]])
    assert SPSA(nn.Identity()).linf_clamp_(dx, torch.tensor([[0.5, 0.125, 0.875]]), 0.25) is dx
    assert dx.tolist() == [[0.25, -0.125, 0.125]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_int_files_stay_within_eps_and_hold_what_was_reported(digits, tmp_path, dtype):
    model, x, y = digits
    x = ((x * 255).round() / 255).to(dtype)
    loader = list(zip(x.split(25), y.split(25)))
    reported, _, _ = SPSA(model, eps=0.1, **QUICK).save(loader, tmp_path / "a.pt", False, True, True, True, "int")
    found, labels, predictions, clean = next(iter(Attack.load(tmp_path / "a.pt", 60, False, None, True, True)))
    assert torch.equal(clean, x.float()) and torch.equal(labels, y) and torch.equal(predictions, model(found).argmax(1))
    assert ((found - clean) * 255).round().abs().max() == 25
    assert reported == pytest.approx(100 * accuracy(model, found, y)) and reported < 70


def test_save_refuses_what_it_cannot_do(digits):
    attack = SPSA(digits[0])
    with pytest.raises(ValueError, match="save_type"):
        attack.save([digits[1:]], save_type="png")
    with pytest.raises(ValueError, match="no inputs"):
        attack.save([])


@pytest.mark.parametrize("save_type", ["float", "int"])
def test_files_open_in_either_library(digits, tmp_path, torchattacks, save_type):
    model, x, y = digits
    for library in (jostle, torchattacks):
        library.SPSA(model, nb_iter=2).save([(x, y)], tmp_path / "a.pt", save_clean_inputs=True, save_type=save_type)
        ours, theirs = (
            next(iter(lib.SPSA.load(tmp_path / "a.pt", load_clean_inputs=True))) for lib in (jostle, torchattacks)
        )
        assert len(ours) == 3 and all(map(torch.equal, ours, theirs)) and not torch.equal(ours[0], ours[2])


def test_multiattack_takes_torchattacks_members(digits, torchattacks):
    inner, x, y = digits
    model = Recorder(lambda z: inner(z * 0.25 + 0.5))
    model.weight = nn.Parameter(torch.zeros(1))
    attack = MultiAttack([torchattacks.FGSM(model, eps=0.05), SPSA(model, eps=0.15, **QUICK)])
    attack.set_normalization_used([0.5], [0.25])
    z = (x - 0.5) / 0.25
    robust, rates, l2, _ = attack.save([(z, y)], verbose=False, return_verbose=True)
    assert 0 < rates[0] < rates[1] == pytest.approx(100 - robust) and not math.isnan(l2)
    found = attack(z, y)
    survivors = model(found).argmax(1) == y
    assert survivors.any() and torch.equal(found[survivors], z[survivors]) and (found - z).abs().max() < 0.6001


def test_multiattack_checks_its_members(digits):
    for members in ([], [SPSA(digits[0])], [SPSA(digits[0]), SPSA(nn.Identity())]):
        with pytest.raises(ValueError, match="attacks"):
            MultiAttack(members)


def test_a_subclass_sees_unit_range_inputs_and_can_use_gradients(digits):
    class Step(Attack):
        def forward(self, images, labels):
            images = images.clone().requires_grad_()
            (gradient,) = torch.autograd.grad(MarginalLoss("sum")(self.get_logits(images), labels), images)
            return (images + 0.3 * gradient.sign()).clamp(0, 1).detach()

    inner, x, y = digits
    attack = Step("Step", lambda z: inner(z * 0.25 + 0.5))
    attack.set_normalization_used([0.5], [0.25])
    assert accuracy(attack.model, attack((x - 0.5) / 0.25, y), y) < 0.1
    with pytest.raises(ValueError, match="no targeted mode"):
        attack.set_mode_targeted_random()


class Holder(Attack):
    def __init__(self, model, held=None, pick=lambda held: held):
        super().__init__("Holder", model)
        self.held, self.pick = held, pick

    def forward(self, images, labels):
        return self.pick(self.held)(images, labels)


HOLDINGS = {
    "attribute": lambda attack: attack,
    "containers": lambda attack: Holder(attack.model, {"a": [attack]}, lambda held: held["a"][0]),
    "multi": lambda attack: MultiAttack([attack, attack]),
    "multi's forward": lambda attack: Holder(attack.model, MultiAttack([attack, attack]), lambda held: held.forward),
}


@pytest.mark.parametrize("assigned_first", [True, False])
@pytest.mark.parametrize("holding", HOLDINGS)
@pytest.mark.parametrize("library", ["jostle", "torchattacks"])
def test_a_held_attack_does_what_it_would_do_alone(digits, request, library, holding, assigned_first):
    inner, x, y = digits
    model = Recorder(lambda z: inner(z * 0.25 + 0.5))
    model.weight = nn.Parameter(torch.zeros(1))
    z, y = (x[:12] - 0.5) / 0.25, y[:12]

    def build():
        if library == "jostle":
            return SPSA(model, eps=0.15, **QUICK)
        return request.getfixturevalue("torchattacks").FGSM(model, eps=0.15)

    held = HOLDINGS[holding](build())
    alone = MultiAttack([build(), build()]) if "multi" in holding else build()
    holder = Holder(model, held if assigned_first else None)
    results = []
    for attack in (holder, alone):
        attack.set_normalization_used([0.5], [0.25])
        holder.held = held
        torch.manual_seed(0)
        results.append(attack(z, y))
    assert torch.allclose(*results, atol=1e-5)
    assert 0.1 < (results[0] - z).abs().max() * 0.25 <= 0.15 + 1e-6


def test_a_held_attack_is_left_as_it_was_after_an_exception(digits):
    model, x, y = digits
    holder, z = Holder(model, SPSA(model, eps=0.1, **QUICK)), (x[:4] - 0.5) / 0.25
    holder.set_normalization_used([0.5], [0.25])
    with pytest.raises(jostle.InputError):
        holder(z, y[:4] + 20)
    assert (holder.held(z, y[:4]) - z).abs().max() <= 0.4 + 1e-5
