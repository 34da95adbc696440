"""Subclasses of the built-in agents that override one piece."""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn

from rbi import UsageError, extend
from rbi.agents import AGENTS, class_of
from rbi.learner.saved_state import SavedState
from rbi.nn.state import export_state, import_state
from tests.support.agents import (
    decision_of,
    gradient_of,
    learning_steps,
    n_step,
    outputs_over_episode,
    scramble,
    tiny_rig,
    variant,
)
from tests.support.envs import PLAYED
from tests.support.presets import CONTINUOUS_ONLY
from tests.support.processes import ROOT

SEQUENCES = ["burn_in=20", "length=4", "period=2"]
IMAGES = ["env.kwargs.shape=[8, 8, 1]", "network.channels=[2]"]


@pytest.mark.parametrize(("agent", "own"), [("apex", ["ApeX"]), ("r2d2", ["R2D2", *SEQUENCES])])
def test_munchausens_loss_equals_a_loop_over_whole_episodes(tmp_path, agent, own):
    settings = [f"agent=examples.munchausen:{own[0]}", *own[1:], "tau=0.5", "alpha=0.8", "n_step=2"]
    rig = tiny_rig(tmp_path, agent, *settings, "huber=null", "rescale=true")
    agent, batch, losses, clipped = rig.agent, rig.batch(), [], set()
    trainer = agent.trainer()
    scramble(trainer.target, seed=2)
    for weight, seed, steps in learning_steps(rig, batch):
        online = outputs_over_episode(agent, agent.q, seed)
        q = extend.unscale(outputs_over_episode(agent, trainer.target, seed)).double()
        policy = (q / 0.5).softmax(-1)
        for t in steps:
            reward, discount, later = n_step(seed, t, rig.settings)
            action = PLAYED[seed][t].action
            bonus = 0.5 * math.log(policy[t, action])
            clipped.add(bonus < -1)
            value = policy[later] @ (q[later] - 0.5 * policy[later].log())  # The paper's own form.
            target = extend.rescale(reward + 0.8 * max(bonus, -1) + discount * value)
            losses.append(weight * float(target - online[t, action]) ** 2 / 2)
    assert clipped == {False, True}
    assert trainer.update(batch, 1, True).loss.item() == pytest.approx(np.mean(losses), rel=1e-4)


def test_munchausen_is_short_and_imports_only_what_is_public():
    lines = (ROOT / "examples/munchausen.py").read_text().splitlines()
    assert len(lines) <= 35 and [line for line in lines if "import " in line] == ["from rbi import extend"]


def test_an_auxiliary_loss_trains_its_head_and_the_features_and_is_saved(tmp_path):
    own = ["agent=examples.auxiliary_loss:RewardPrediction", "gradient_clip=null"]
    rigs = [tiny_rig(tmp_path / str(weight), "r2d2", *own, f"reward_weight={weight}") for weight in (0, 2)]
    batch, agent = rigs[0].batch(), rigs[1].agent
    before, trainer = agent.networks["reward"].weight.clone(), agent.trainer()
    plain, update = rigs[0].agent.trainer().update(batch, 0, True), trainer.update(batch, 0, True)

    assert update.loss > plain.loss and update.metrics["reward_loss"] > 0
    assert not agent.networks["reward"].weight.equal(before)
    assert gradient_of(agent.q.head).equal(gradient_of(rigs[0].agent.q.head))
    assert not gradient_of(agent.q.trunk).equal(gradient_of(rigs[0].agent.q.trunk))
    saved = SavedState(agent, trainer)
    assert "trainer.networks.reward.weight" in saved.export() and saved.unsaved() == []


@torch.no_grad()
def test_boltzmann_players_sample_the_softmax_and_evaluations_stay_greedy(tmp_path):
    rig = tiny_rig(tmp_path, "apex", "agent=examples.boltzmann:Boltzmann", "temperature=2", "rescale=false")
    batch = rig.batch()
    for (_, seed, (t,)), stored in zip(
        learning_steps(rig, batch), batch.fields["behaviour_prob"][0], strict=True
    ):
        policy = (outputs_over_episode(rig.agent, rig.agent.q, seed)[t] / 2).softmax(-1)
        assert stored.item() == pytest.approx(policy[PLAYED[seed][t].action].item(), rel=1e-4)
    assert decision_of(rig.agent, evaluation=True).recorded["behaviour_prob"].min() > 0.99


@pytest.mark.parametrize("agent", [name for name in AGENTS if name not in CONTINUOUS_ONLY])
@torch.no_grad()
def test_every_discrete_agent_explores_by_the_policy_that_a_subclass_gives(tmp_path, agent):
    no_epsilon = [] if agent in ("ppo", "bc", "iql") else ["exploration={kind: schedule, start: 0, end: 0}"]
    rig = tiny_rig(tmp_path, agent, *no_epsilon, shards=1)
    for action in range(3):
        always = variant(rig, exploring_policy=lambda self, *given: torch.eye(3)[[action] * 8])  # noqa: B023
        assert decision_of(always).action.tolist() == [action] * 8


@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent_takes_a_subclasss_head_and_trains_an_added_network_by_its_loss(tmp_path, agent):
    rig = tiny_rig(tmp_path, agent, "batch_size=8")
    base = class_of(rig.settings)

    def make_head(self, *sizes):
        return nn.Sequential(nn.LayerNorm(sizes[0]), base.make_head(self, *sizes))

    def loss(self, *arguments):
        own = base.loss(self, *arguments)
        added = self.networks["added"].bias.square() * torch.ones_like(own.per_step)
        return own._replace(per_step=own.per_step + added, metrics={"added": added})

    agent = variant(rig, make_head=make_head, loss=loss)
    agent.networks["added"] = nn.Linear(1, 1)
    before = copy.deepcopy(agent.networks.state_dict())
    metrics = agent.trainer().update(rig.batch(), 0, True).metrics

    moved = {name for name, value in agent.networks.state_dict().items() if not value.equal(before[name])}
    assert "added.bias" in moved and any(name.endswith(("head.0.weight", "actor.0.weight")) for name in moved)
    assert metrics["added"] == pytest.approx(before["added.bias"].item() ** 2, rel=0.5)


@pytest.mark.parametrize("agent", [name for name in AGENTS if name != "bc"])
def test_every_agent_learns_towards_a_subclasss_targets(tmp_path, agent):
    rig = tiny_rig(tmp_path, agent, "batch_size=8", *["categorical=false"] * (agent == "rainbow"))
    base, batch = class_of(rig.settings), rig.batch()

    def targets(self, *arguments):
        own = base.targets(self, *arguments)
        return (own[0], own[1] + 100) if agent == "ppo" else own + 100

    plain, raised = (
        each.trainer().update(batch, 1, False).loss for each in (variant(rig), variant(rig, targets=targets))
    )
    assert raised > plain + 5


def test_values_that_are_first_read_without_gradient_still_have_one(tmp_path):
    rig = tiny_rig(tmp_path, "apex")
    batch = rig.batch()
    online = extend.Steps(batch, rig.settings, rig.agent.inputs).unroll(rig.agent.q, batch.memory)
    with torch.no_grad():
        online.q.sum()
    assert online.q.requires_grad and online.features.requires_grad and not online.next_q.requires_grad


def test_next_features_are_what_the_head_reads_at_the_bootstrap_step(tmp_path):
    rig = tiny_rig(tmp_path, "r2d2")
    batch = rig.batch()
    online = extend.Steps(batch, rig.settings, rig.agent.inputs).unroll(rig.agent.q, batch.memory)
    torch.testing.assert_close(rig.agent.q.head(online.next_features), online.next_q)


class Counting(torch.optim.SGD):
    """Its state is no tensor, as that of many optimisers outside torch."""

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            self.state[parameter]["count"] = count = self.state[parameter].get("count", 0) + 1
            parameter.data -= 0.01 * parameter.grad / count


OPTIMISERS = {
    **{
        name: getattr(torch.optim, name)
        for name in "ASGD Adadelta Adafactor Adagrad AdamW Adamax NAdam RAdam RMSprop".split()  # noqa: SIM905
    },
    "momentum": lambda parameters, **options: torch.optim.SGD(parameters, momentum=0.9, **options),
    "fused": lambda parameters, **options: torch.optim.Adam(parameters, fused=True, **options),
    "groups": lambda parameters, lr, weight_decay: torch.optim.Adam(
        [{"params": parameters[3:], "lr": lr / 2}, {"params": parameters[:3]}], lr
    ),
    "counting": Counting,
}


@pytest.mark.parametrize(
    ("agent", "name"), [*(("apex", each) for each in OPTIMISERS), *((each, "RMSprop") for each in AGENTS)]
)
def test_any_optimiser_steps_and_goes_on_exactly_from_a_checkpoint(tmp_path, agent, name):
    rig = tiny_rig(
        tmp_path,
        agent,
        *IMAGES * (agent not in CONTINUOUS_ONLY),
        "weight_decay=0.1",
        "batch_size=4",
        shards=2,
    )

    def make_optimiser(self, parameters, lr, weight_decay):
        return OPTIMISERS[name](parameters, lr=lr, weight_decay=weight_decay)

    trainer, restored = (variant(rig, make_optimiser=make_optimiser).trainer() for _ in range(2))
    batch, adam = rig.batch(), variant(rig).trainer()
    for number in range(2):
        trainer.update(batch, number, False)
        adam.update(batch, number, False)
    import_state(restored, {key: np.array(a, order="C") for key, a in export_state(trainer).items()})
    for each in (trainer, restored, adam):
        torch.manual_seed(0)
        each.update(batch, 2, False)

    np.testing.assert_equal(export_state(restored), export_state(trainer))
    ours, adams = (
        nn.utils.parameters_to_vector(p.contiguous() for p in each.networks.parameters())
        for each in (trainer, adam)
    )
    assert not ours.equal(adams)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (torch.optim.LBFGS, "LBFGS computes the loss anew"),
        (lambda *given: "sgd", "must return a torch.optim"),
    ],
)
def test_an_optimiser_that_cannot_step_is_named(tmp_path, make, message):
    agent = variant(
        tiny_rig(tmp_path, "apex", shards=1), make_optimiser=lambda self, own, lr, _: make(own, lr)
    )
    with pytest.raises(UsageError, match=message):
        agent.trainer()


def test_a_schedule_keeps_the_ratio_between_groups_of_parameters(tmp_path):
    rig, made = tiny_rig(tmp_path, "ppo", "lr=0.1", "lr_updates=10", "stop.updates=10", "batch_size=8"), []
    agent = variant(
        rig, make_optimiser=lambda self, *given: made.append(OPTIMISERS["groups"](*given)) or made[0]
    )
    agent.trainer().update(rig.batch(), 6, False)
    assert [group["lr"] for group in made[0].param_groups] == pytest.approx([0.02, 0.04])


def test_weight_decay_is_adamws(tmp_path):
    rig = tiny_rig(tmp_path, "apex", "weight_decay=0.5", "lr=0.1", "gradient_clip=null")
    before = copy.deepcopy(rig.agent.q)
    rig.agent.trainer().update(rig.batch(), 0, False)
    for old, new in zip(before.parameters(), rig.agent.q.parameters(), strict=True):
        first_step = new.grad / (new.grad.abs() + rig.settings.adam_eps)
        torch.testing.assert_close(new, old * (1 - 0.1 * 0.5) - 0.1 * first_step)


def test_one_key_of_a_section_leaves_the_agents_other_defaults():
    settings = AGENTS["apex"].model_validate(
        {"agent": "apex", "env": {"id": "any"}, "replay": {"min_steps": 7}, "store": None}
    )
    found = settings.replay.min_steps, settings.replay.steps, settings.store.strip_frames
    assert found == (7, 2_000_000, 8) and settings.env.training_max_frames == 50_000


def test_recurrent_rbi_keeps_rbis_defaults():
    settings = AGENTS["rbi_rnn"].model_validate({"agent": "rbi_rnn", "env": {"id": "any"}})
    assert (settings.relative_priority, settings.env.training_max_frames) == (True, 50_000)
