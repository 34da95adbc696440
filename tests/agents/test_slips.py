"""Slips in a subclass that would otherwise train on in silence, or fail far from their cause."""

import pytest
import torch
from torch import nn

from rbi import UsageError, extend
from rbi.agents import AGENTS, class_of
from rbi.agents.checks import misspelt_overrides
from rbi.launch import serial
from rbi.launch.prepare import load_settings
from rbi.nn.state import export_state, import_state
from rbi.store.metrics import read_metrics
from tests.support.agents import decision_of, tiny_rig, variant
from tests.support.presets import CONTINUOUS_ONLY
from tests.support.processes import QUICK

DISCRETE = [name for name in AGENTS if name not in CONTINUOUS_ONLY]


def changing(rig, method, change):
    base = getattr(class_of(rig.settings), method)
    return variant(rig, **{method: lambda self, *given: change(base(self, *given))})


@pytest.mark.parametrize("agent", AGENTS)
def test_a_loss_of_the_wrong_shape_is_named(tmp_path, agent):
    rig = tiny_rig(tmp_path, agent, "batch_size=4")
    batch = rig.batch()
    for change, message in [
        (lambda loss: extend.Loss(loss.per_step.mean()), r"per_step must be \[.*\], but is \[\]"),
        (lambda loss: extend.Loss(loss.per_step[..., None]), "per_step must be"),
        (lambda loss: loss._replace(priorities=loss.per_step[None]), "priorities must be"),
        (lambda loss: loss.per_step, "must return an rbi.extend.Loss"),
    ]:
        with pytest.raises(UsageError, match=message):
            changing(rig, "loss", change).trainer().update(batch, 0, True)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_metric_may_be_one_number(tmp_path, agent):
    rig = tiny_rig(tmp_path, agent, "batch_size=4")
    agent = changing(rig, "loss", lambda loss: loss._replace(metrics={"a": 2.0, "b": torch.tensor([2, 4])}))
    metrics = agent.trainer().update(rig.batch(), 0, True).metrics
    assert (metrics["a"], metrics["b"]) == pytest.approx((2, 3))


@pytest.mark.parametrize("method", ["bootstrap_value", "targets"])
@pytest.mark.parametrize("agent", ["r2d2", "rainbow", "rbi"])
def test_a_target_that_would_broadcast_is_named(tmp_path, agent, method):
    rig = tiny_rig(tmp_path, agent)
    with pytest.raises(UsageError, match=f"what {method} returns must be"):
        changing(rig, method, lambda values: values[0]).trainer().update(rig.batch(), 0, True)


@pytest.mark.parametrize("agent", DISCRETE)
@torch.no_grad()
def test_a_policy_that_is_no_distribution_over_the_actions_is_named(tmp_path, agent):
    rig = tiny_rig(tmp_path, agent, shards=1)
    for change in (lambda policy: policy + 0.1, lambda policy: 4 * policy - 1):
        with pytest.raises(UsageError, match="probabilities that add up to 1"):
            decision_of(changing(rig, "exploring_policy", change))


@pytest.mark.parametrize("agent", ["apex", "rainbow", "ppo", "agent57"])
@torch.no_grad()
def test_a_head_with_too_few_outputs_is_named(tmp_path, agent):
    rig = tiny_rig(tmp_path, agent, *["noisy=false"] * (agent == "rainbow"), shards=1)
    with pytest.raises(UsageError, match=r"make_head's module gives for one step must be \[8, 3"):
        decision_of(variant(rig, make_head=lambda self, size: nn.Linear(size, 1)))


def test_rainbow_refuses_a_head_that_could_not_explore(tmp_path):
    rig = tiny_rig(tmp_path, "rainbow", "categorical=false", shards=1)
    with pytest.raises(UsageError, match="no noisy layer"):
        variant(rig, make_head=lambda self, size: nn.Linear(size, 3))


@pytest.mark.parametrize("agent", ["apex", "rbi"])
def test_a_noisy_head_gets_noise_in_any_q_agent(tmp_path, agent):
    rig = tiny_rig(tmp_path, agent)
    acting, learning = (
        variant(rig, make_head=lambda self, size: extend.NoisyLinear(size, 3, 0.5)) for _ in range(2)
    )
    with torch.no_grad():
        decision_of(acting)
    learning.trainer().update(rig.batch(), 0, False)
    assert acting.q.head.input_noise.all() and learning.q.head.input_noise.all()


@torch.no_grad()
def test_rbi_records_its_intended_policy_however_it_explores(tmp_path):
    rig = tiny_rig(tmp_path, "rbi", shards=1)
    plain, uniform = variant(rig), changing(rig, "exploring_policy", lambda policy: policy * 0 + 1 / 3)
    assert (decision_of(uniform).recorded["policy"] == decision_of(plain).recorded["policy"]).all()
    assert decision_of(uniform).recorded["behaviour_prob"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_bare_parameter_is_trained_and_schedules_see_the_updates(tmp_path, agent):
    rig = tiny_rig(tmp_path, agent, "batch_size=4")
    own = changing(rig, "loss", lambda loss: loss._replace(per_step=loss.per_step + own.networks.alpha**2))
    own.networks.alpha = nn.Parameter(torch.ones(()))
    own.trainer().update(rig.batch(), 7, False)
    assert own.networks.alpha < 1 and own.updates == 7
    if agent not in CONTINUOUS_ONLY:
        with torch.no_grad():
            decision_of(own)
        assert own.updates == 10**6


def test_a_network_that_no_optimiser_has_is_named(tmp_path):
    rig = tiny_rig(tmp_path, "apex")
    agent = variant(rig)
    agent.q = agent.make_network(agent.make_head)
    with pytest.raises(UsageError, match="depends on none of the parameters"):
        agent.trainer().update(rig.batch(), 0, False)


def test_a_forgotten_return_and_another_optimiser_on_resuming_are_named(tmp_path):
    rig = tiny_rig(tmp_path, "apex", shards=1)
    with pytest.raises(UsageError, match="not None"):
        variant(rig, make_optimiser=lambda *given: None).trainer()
    sgd = variant(rig, make_optimiser=lambda self, own, lr, _: torch.optim.SGD(own, lr)).trainer()
    adam = variant(rig).trainer()
    with pytest.raises(UsageError, match="is the built-in AdamW, but make_optimiser now gives SGD"):
        import_state(sgd, export_state(adam))
    with pytest.raises(UsageError, match="is SGD, but make_optimiser now gives the built-in AdamW"):
        import_state(adam, export_state(sgd))


class Slipping(extend.ApeX):
    def make_optimizer(self, parameters, lr, weight_decay): ...

    def target(self, steps, online, target): ...

    def helper(self): ...

    def loss(self, steps, online, target):
        loss = super().loss(steps, online, target)
        return extend.Loss(loss.per_step, -loss.priorities, {"updates": 0.5})


def test_misspelt_methods_and_signed_priorities_are_named_and_rbis_metrics_stay_its_own(tmp_path, caplog):
    assert dict(misspelt_overrides(Slipping)) == {"make_optimizer": "make_optimiser", "target": "targets"}
    run = serial.train(
        tmp_path, load_settings("apex-cartpole", [*QUICK, f"agent={__name__}:Slipping", "stop.updates=3"])
    )
    assert (
        "never calls Slipping.make_optimizer" in caplog.text and caplog.text.count("negative priorities") == 1
    )
    (line,) = read_metrics(run, "learner")
    assert (line["updates"], line["agent_updates"]) == (1, 0.5)
