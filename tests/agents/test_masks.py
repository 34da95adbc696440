"""No agent takes, explores or bootstraps from a masked action."""

import numpy as np
import pytest
import torch

from rbi import UsageError, extend, open_run
from rbi.agents.interface import Seat
from rbi.envs.make import make_envs
from rbi.export.policy import write_policy
from rbi.launch.prepare import load_settings
from rbi.nn.heads import DuelingHead, PlainHead
from rbi.player.rollout import Rollout
from rbi.rl.masks import masked, restricted
from tests.support.agents import scramble, tiny_rig, variant
from tests.support.masked import MASKED, NEVER
from tests.support.processes import ROOT
from tests.support.rig import Rig

VARIANTS = {
    "apex": ["apex", "exploration.hold=4", "munchausen.alpha=0.9"],
    "histogram": ["apex", "histogram.bins=9", "double=false"],
    "r2d2": ["r2d2", "rescale=true", "munchausen.alpha=0.9"],
    "rainbow": ["rainbow", "munchausen.alpha=0.9"],
    "plain rainbow": ["rainbow", "categorical=false", "noisy=false"],
    "rbi": ["rbi", "munchausen.alpha=0.9", "exploration.random_warmup=0"],
    "rbi_rnn": ["rbi_rnn"],
    "agent57": ["agent57"],
    "ppo": ["ppo", "batch_size=12", "length=4"],
    "bc": ["bc"],
    "iql": ["iql"],
}
each_agent = pytest.mark.parametrize("arguments", VARIANTS.values(), ids=VARIANTS)


def masked_rig(folder, agent, *overrides, actions="discrete"):
    env = [f"env.id={MASKED}", "env.action_mask=action_mask", f"env.kwargs.actions={actions}"]
    return tiny_rig(folder, agent, *env, "env.info_keys=[illegal]", *overrides)


def favour_the_masked_action(module, amount):
    """Each head then likes NEVER far better, and gives the same for the other actions."""

    def hook(head, features, outputs):
        shift = torch.zeros(outputs.shape[features[0].ndim - 1 :])
        shift[(NEVER, *[-1] * (shift.ndim - 1))] = amount  # With atoms or bins, the highest.
        return outputs + shift

    inner = {each for head in module.modules() if isinstance(head, DuelingHead) for each in head.children()}
    heads = [each for each in module.modules() if isinstance(each, DuelingHead | PlainHead)]
    outermost = [head for head in heads if head not in inner]
    for head in outermost:
        if isinstance(head, DuelingHead) or head[-1].__dict__.get("out_features") != 1:
            head.register_forward_hook(hook)
    assert outermost


def played(agent, steps=40, **seat):
    envs = make_envs(agent.settings.env, 4, training=True)
    rollout = Rollout(agent, envs, Seat(0, 1, 4, np.random.default_rng(0), **seat), iter(range(999)).__next__)
    rollout.standing = extend.Standing(updates=10**6, env_steps=5000)
    for _ in range(steps):
        rollout.step()
    shard = rollout.recorder.take_shard()
    return {name: values[shard.meta.acted()] for name, values in shard.fields.items()}


def test_masked_values_lose_every_maximum_and_softmax():
    mask = torch.tensor([[True, False, True]])
    q = masked(torch.tensor([[-5e8, 7, -5e8]]), mask)
    assert q.argmax() == 0 and q.softmax(-1).tolist() == [[0.5, 0, 0.5]]
    unscaled = extend.unscale(q) / 1e-6
    assert unscaled.isfinite().all() and unscaled.argmin() == 1
    atoms = masked(torch.ones(1, 3, 4), mask)
    assert atoms.softmax(-1)[0].tolist() == [[0.25] * 4, [1, 0, 0, 0], [0.25] * 4]
    assert atoms.mean(-1).argmin() == 1


def test_a_restricted_policy_keeps_its_proportions_or_is_uniform():
    policies = torch.tensor([[0.1, 0.6, 0.3], [0, 1, 0]])
    found = restricted(policies, torch.tensor([True, False, True]))
    torch.testing.assert_close(found, torch.tensor([[0.25, 0, 0.75], [0.5, 0, 0.5]]))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"random_warmup": 0}, [0.6 + 0.2, 0, 0, 0.2]),
        ({"random_warmup": 1}, [0.5, 0, 0, 0.5]),
    ],
)
def test_epsilon_is_spread_over_the_allowed_actions(settings, expected):
    exploration = extend.ExplorationSettings(kind="schedule", start=0.4, end=0.4, **settings)
    mask = torch.tensor([[True, False, False, True]] * 4000)
    percept = extend.Percept(np.arange(4000), None, None, None, None, None).with_mask(mask)
    explorer = extend.Explorer(exploration, Seat(0, 1, 4000, np.random.default_rng(0)))
    choice = explorer.choose(np.tile(np.float32([0.5, 0.5, 0, 0]), (4000, 1)), percept, extend.Standing())
    np.testing.assert_allclose(choice.acting[0], expected)
    np.testing.assert_allclose(np.bincount(choice.action) / 4000, expected, atol=0.02)


@each_agent
def test_what_it_thinks_of_a_masked_action_changes_nothing(tmp_path, arguments):
    rig = masked_rig(tmp_path, *arguments)
    batch = rig.batch()
    assert not batch.fields["action_mask"][..., NEVER].any()
    results = []
    for amount in (0, 50):
        agent = variant(rig)
        trainer = agent.trainer()
        favour_the_masked_action(trainer, amount)
        games = [played(agent), played(agent, evaluation=True)]
        torch.manual_seed(0)
        update = trainer.update(batch, 0, True)
        fields = [game[name] for game in games for name in ("action", *agent.recorded)]
        results.append([update.loss, update.priorities, *fields])
        assert not any(game["info/illegal"].any() for game in games)
        assert abs(update.loss) < 1e4 and all(each.isfinite().all() for each in trainer.parameters())
        assert not any(abs(value) > 1e4 for value in update.metrics.values())
    for plain, favoured in zip(*results, strict=True):
        np.testing.assert_allclose(favoured, plain, rtol=1e-5, atol=1e-6)


def test_a_target_takes_the_best_action_that_its_later_step_allows(tmp_path):
    rig = masked_rig(tmp_path, "apex", "n_step=3", "gamma=0.5", "reward_scale=1", "rescale=false")
    batch, agent = rig.batch(), rig.agent
    agent.q.head.register_forward_hook(lambda head, features, q: torch.arange(5.0).expand_as(q))
    steps = extend.Steps(batch, rig.settings, agent.inputs)
    unrolled = steps.unroll(agent.q, batch.memory)
    expected = []
    for window in range(len(batch.weights)):
        ahead = int(batch.acted[:, window].sum())
        rewards = sum(0.5**k * batch.fields["reward"][k, window] for k in range(ahead))
        expected.append(rewards + 0.5**ahead * batch.fields["action_mask"][ahead, window].nonzero().max())
    torch.testing.assert_close(agent.targets(steps, unrolled, unrolled)[0], torch.stack(expected))


def test_a_subclass_that_knows_of_no_mask_obeys_it(tmp_path):
    rig = masked_rig(tmp_path, "apex")
    agent = variant(rig, policy=lambda self, q: 0.5 * q.softmax(-1) + 0.1)
    favour_the_masked_action(agent.networks, 50)
    game = played(agent, evaluation=True)
    assert not game["info/illegal"].any() and abs(game["value"]).max() < 25


def test_a_percept_keeps_its_seven_fields_and_its_mask():
    mask = torch.ones(1, 2, dtype=torch.bool)
    percept = extend.Percept(*range(7)).with_mask(mask)._replace(envs=9)
    assert list(percept) == [9, 1, 2, 3, 4, 5, 6] and percept.action_mask is mask


def test_a_subclass_that_the_mask_cannot_reach_or_that_it_leaks_into_is_named(tmp_path, caplog):
    rig = masked_rig(tmp_path, "apex")
    agent = variant(rig, loss=lambda self, steps, online, target: extend.Loss(online.q.mean(-1)))
    agent.trainer().update(rig.batch(), 0, True)
    assert "a mean or a sum over masked actions" in caplog.text

    agent = variant(rig, loss=lambda self, steps, online, target: extend.Loss(online.q.mean((-1, -2))))
    agent.q.head.register_forward_hook(lambda head, features, q: torch.stack([q, q], -2))
    with pytest.raises(UsageError, match=r"a head must give the actions .* gives \[1, 48, 2, 5\]"):
        agent.trainer().update(rig.batch(), 0, True)


def test_padding_has_an_ordinary_value(tmp_path):
    rig = masked_rig(tmp_path, "r2d2")
    batch = rig.batch()
    batch.fields["action_mask"][..., 0] &= batch.acted
    steps = extend.Steps(batch, rig.settings, rig.agent.inputs)
    assert not steps.valid.all()
    assert extend.pick(steps.unroll(rig.agent.q, batch.memory).q, steps.action).abs().max() < 1e4


def test_a_changed_policy_is_restricted_in_rbis_record_and_in_an_export(tmp_path):
    rig = masked_rig(tmp_path, *VARIANTS["rbi"])
    agent = variant(rig, improved_policy=lambda self, behaviour, q: torch.full_like(q, 0.2))
    game = played(agent)
    np.testing.assert_allclose(
        game["policy"], game["action_mask"] / game["action_mask"].sum(1, keepdims=True)
    )
    write_policy(agent, 1, tmp_path / "policy.pt2")
    given = (
        torch.rand(1, 1, 5),
        torch.tensor([-1]),
        torch.zeros(1),
        torch.zeros(1, 0),
        torch.arange(5)[None] > 2,
    )
    found, _ = torch.export.load(tmp_path / "policy.pt2").module()(*given)
    assert found.tolist() == [[0, 0, 0, 0.5, 0.5]]


def test_a_changed_exploration_over_many_parts_is_restricted(tmp_path):
    rig = masked_rig(tmp_path, *VARIANTS["ppo"], actions="many_parts")
    assert not played(variant(rig, exploring_policy=lambda self, policy: policy + 1))["info/illegal"].any()


def test_the_example_of_an_own_agent_obeys_the_mask(tmp_path):
    task = [f"env.id={MASKED}", "env.action_mask=action_mask", "env.info_keys=[illegal]"]
    rig = Rig(tmp_path, load_settings(str(ROOT / "examples/own_agent.yaml"), [*task, "replay.min_steps=0"]))
    rig.play()
    batch, losses = rig.batch(), []
    for amount in (0, 50):
        agent = variant(rig)
        agent.q[-1].bias.data[NEVER] += amount
        losses.append(agent.trainer().update(batch, 1, False).loss.item())
        assert not played(agent)["info/illegal"].any()
    assert losses[0] == pytest.approx(losses[1])


def test_a_ppo_subclasss_own_loss_and_exploration_meet_the_mask(tmp_path):
    def loss(self, steps, policy_features, value_features):
        log_policy = self.policy.head(policy_features).log_softmax(-1)
        moved = (log_policy.exp() - steps.old_log_policy.exp()).abs().sum(-1)
        return extend.Loss(0 * moved, metrics={"moved": moved})

    rig = masked_rig(tmp_path, *VARIANTS["ppo"])
    agent = variant(rig, loss=loss, exploring_policy=lambda self, policy: 0.5 * policy + 0.1)
    assert agent.trainer().update(rig.batch(), 1, True).metrics["moved"] < 1e-5
    assert not played(agent)["info/illegal"].any()


def test_an_own_actor_that_takes_a_masked_action_is_named(tmp_path):
    class Stubborn:
        def act(self, percept, memory, standing):
            return extend.Decision(np.full(len(memory), NEVER), {}, memory, 0)

    agent = variant(masked_rig(tmp_path, "apex"), actor=lambda self, seat: Stubborn())
    with pytest.raises(UsageError, match=r"action 1, which env.action_mask forbids.*percept.action_mask"):
        played(agent)


@pytest.mark.parametrize("actions", ["parts", "switches"])
def test_q_agents_choose_among_the_allowed_combinations(tmp_path, actions):
    rig = masked_rig(tmp_path, "r2d2", actions=actions)
    assert rig.agent.trainer().update(rig.batch(), 0, True).loss.isfinite()
    episodes = open_run(rig.run.path).episodes()
    assert not any(episode.fields["info/illegal"].any() for episode in episodes)
    assert len({action for episode in episodes for action in episode.actions.tolist()}) >= 6


@pytest.mark.parametrize("agent", ["apex", "rbi_rnn", "agent57", "ppo"])
def test_an_exported_policy_takes_a_mask(tmp_path, agent):
    agent = masked_rig(tmp_path, agent).agent
    scramble(agent.networks, seed=2)
    write_policy(agent, 1, tmp_path / "policy.pt2")
    policy = torch.export.load(tmp_path / "policy.pt2").module()
    given = torch.rand(1, 1, 5).repeat(5, 1, 1), torch.full((5,), -1), torch.zeros(5)
    found, _ = policy(*given, torch.zeros(5, agent.memory_size), torch.eye(5, dtype=torch.bool))
    torch.testing.assert_close(found, torch.eye(5))


def test_too_many_combinations_for_a_q_agent_are_refused(tmp_path):
    with pytest.raises(UsageError, match=r"up to 1,024\. The 70 parts of .* Agent ppo takes any number"):
        masked_rig(tmp_path, "apex", actions="many_switches")
