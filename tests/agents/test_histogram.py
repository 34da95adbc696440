"""Values that are learned as histograms."""

import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from scipy.stats import truncnorm
from torch import nn

from rbi import UsageError, extend
from rbi.launch.prepare import load_settings
from tests.support.agents import learning_steps, n_step, outputs_over_episode, scramble, tiny_rig, variant
from tests.support.envs import PLAYED

BINS = "histogram={bins: 9, v_min: -3, v_max: 5, sigma: 0.6}"
CENTRES = np.arange(-3, 6)
SEQUENCES = ["burn_in=20", "length=4", "period=2"]
SCALAR_RAINBOW = ["categorical=false", "noisy=false"]


def gaussian_mass(target):
    """In the bins of `BINS`, which are 1 wide."""
    mean = np.clip(target, -3, 5)
    return np.diff(truncnorm.cdf(np.arange(-3.5, 6), (-3.5 - mean) / 0.6, (5.5 - mean) / 0.6, mean, 0.6))


def test_a_target_is_spread_as_a_truncated_gaussian():
    targets = [-1e30, -3, 0, 0.37, 4.9, 80]
    spread = extend.Support(-6, 10, 9).spread(2 * torch.tensor(targets), 0.6)

    np.testing.assert_allclose(spread, [gaussian_mass(target) for target in targets], atol=1e-6)


def logits_over_episode(agent, network, seed):
    seen = []
    with network.head.logits.register_forward_hook(lambda module, given, logits: seen.append(logits)):
        outputs_over_episode(agent, network, seed)
    return log_softmax(seen[0][:, 0].detach().numpy(), -1)


@pytest.mark.parametrize(("agent", "own"), [("apex", []), ("r2d2", SEQUENCES), ("rainbow", SCALAR_RAINBOW)])
def test_the_loss_equals_a_loop_over_whole_episodes(tmp_path, agent, own):
    rig = tiny_rig(tmp_path, agent, *own, BINS, "n_step=2", "rescale=true", "double=false")
    agent, batch, losses, priorities = rig.agent, rig.batch(), [], []
    trainer = agent.trainer()
    scramble(trainer.target, seed=2)
    for weight, seed, steps in learning_steps(rig, batch):
        online = logits_over_episode(agent, agent.q, seed)
        means = np.exp(logits_over_episode(agent, trainer.target, seed)) @ CENTRES
        errors = []
        for t in steps:
            reward, discount, later = n_step(seed, t, rig.settings)
            target = extend.rescale(reward + discount * extend.unscale(torch.tensor(means[later].max())))
            logits = online[t, PLAYED[seed][t].action]
            losses.append(-weight * gaussian_mass(target.item()) @ logits)
            errors.append(abs(target.item() - np.exp(logits) @ CENTRES))
        priorities.append(0.9 * max(errors) + 0.1 * np.mean(errors))

    update = trainer.update(batch, 1, True)
    assert update.loss.item() == pytest.approx(np.mean(losses), rel=1e-4)
    np.testing.assert_allclose(update.priorities, priorities, atol=1e-3)


@pytest.mark.parametrize("agent", ["rbi", "rbi_rnn"])
def test_rbi_learns_q_as_a_histogram_and_its_behaviour_as_ever(tmp_path, agent):
    rig = tiny_rig(
        tmp_path,
        agent,
        BINS,
        "gamma=0",
        "rescale=false",
        "exploration_correction=false",
        *SEQUENCES * (agent == "rbi_rnn"),
    )
    batch, losses = rig.batch(), []
    for weight, seed, steps in learning_steps(rig, batch):
        online = logits_over_episode(rig.agent, rig.agent.q, seed)
        for t in steps:
            step = PLAYED[seed][t]
            losses.append(-weight * gaussian_mass(step.reward) @ online[t, step.action])

    metrics = rig.agent.trainer().update(batch, 1, True).metrics
    assert metrics["q_loss"] == pytest.approx(np.mean(losses), rel=1e-4)
    assert metrics["behaviour_loss"] > 0


@pytest.mark.parametrize(("limit", "warnings"), [(0.001, 1), (1000, 0)])
def test_targets_beyond_the_bins_are_named_once(tmp_path, caplog, limit, warnings):
    rig = tiny_rig(tmp_path, "apex", f"histogram={{bins: 5, v_min: -{limit}, v_max: {limit}}}", "gamma=0.5")
    trainer = rig.agent.trainer()
    shares = [trainer.update(rig.batch(), updates, True).metrics["beyond_bins"] for updates in (0, 1)]

    assert caplog.text.count("lie beyond histogram.v_min") == warnings
    assert min(shares) > 0.2 if warnings else shares == [0, 0]


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        ("apex", ["histogram={bins: 5, v_min: -0.5, v_max: 0.5}"]),
        ("rainbow", ["v_min=-0.5", "v_max=0.5"]),
    ],
)
def test_the_share_beyond_the_bins_counts_both_ends(tmp_path, agent, words):
    rig = tiny_rig(tmp_path, agent, *words, "gamma=0", "rescale=false")
    batch = rig.batch()
    batch.fields["reward"][:] = torch.tensor([-0.7, 0.7, 0.7, 0.2]).repeat(12)

    assert rig.agent.trainer().update(batch, 1, True).metrics["beyond_bins"] == pytest.approx(0.75)


def test_a_subclasss_head_without_bins_is_refused(tmp_path):
    rig = tiny_rig(tmp_path, "apex", BINS, shards=1)
    with pytest.raises(UsageError, match=r"histogram.bins.* must be \[2, 3, 9\], but is \[2, 3\]"):
        variant(rig, make_head=lambda self, size: nn.Linear(size, 3))


@pytest.mark.parametrize(
    ("preset", "word", "message"),
    [
        ("rainbow-cartpole", "histogram.bins=51", "needs categorical=false"),
        ("apex-cartpole", "histogram.v_min=10", r"v_min \(10\) must be below"),
        ("agent57-cartpole", "histogram.bins=51", "a setting of .*apex"),
    ],
)
def test_impossible_histograms_are_refused(preset, word, message):
    with pytest.raises(UsageError, match=message):
        load_settings(preset, [word])
