"""PPO's head for each part of an action."""

import numpy as np
import pytest
import torch
from torch import distributions

from rbi.export.policy import write_policy
from rbi.nn.heads import CombinationsHead
from rbi.nn.settings import NetworkSettings
from rbi.rl.distributions import Categoricals
from tests.support.agents import tiny_rig
from tests.support.masked import MASKED

PARTS = (2, 2, 3, 2)


def each_part(logits):
    return [distributions.Categorical(logits=part) for part in logits.split(PARTS, -1)]


def test_the_parts_add_up_as_torchs_own_distributions_do():
    old, new = torch.randn(2, 5, 7, sum(PARTS), generator=torch.Generator().manual_seed(0))
    family, action = Categoricals(PARTS), torch.tensor([1, 0, 2, 1]).expand(5, 7, 4)
    policy = family.policy(old)
    expected = sum(part.log_prob(action[..., k]) for k, part in enumerate(each_part(old)))
    torch.testing.assert_close(family.log_prob(policy, action), expected)
    torch.testing.assert_close(family.entropy(policy), sum(part.entropy() for part in each_part(old)))
    expected = sum(map(distributions.kl_divergence, each_part(old), each_part(new)))
    torch.testing.assert_close(family.kl(policy, family.policy(new)), expected)


def test_each_part_is_drawn_by_its_own_probabilities():
    chances = torch.tensor([0.1, 0.9, 0.5, 0.5, 0.2, 0.0, 0.8, 1.0, 0.0])
    noise = torch.from_numpy(np.random.default_rng(0).gumbel(size=(20_000, 9)))
    drawn = Categoricals(PARTS).draw(chances.log(), noise)
    shares = torch.cat([drawn[:, k].bincount(minlength=size) for k, size in enumerate(PARTS)]) / 20_000
    torch.testing.assert_close(shares, chances, atol=0.01, rtol=0)


def test_a_combinations_probability_is_the_product_of_its_parts():
    head, features = CombinationsHead(4, PARTS, NetworkSettings(head=0)), torch.randn(4)
    parts = [part.probs for part in each_part(head.parts(features))]
    torch.testing.assert_close(head(features).softmax(-1), torch.einsum("a,b,c,d->abcd", *parts).flatten())


@pytest.mark.parametrize("actions", ["grid", "many_parts", "many_switches"])
def test_the_learner_finds_the_probabilities_that_the_player_drew_by(tmp_path, actions):
    task = [f"env.id={MASKED}", "env.action_mask=action_mask", f"env.kwargs.actions={actions}"]
    rig = tiny_rig(tmp_path, "ppo", *task, "batch_size=12", "length=4")
    trainer, batch = rig.agent.trainer(), rig.batch()
    steps, valid = trainer.freeze(batch), batch.acted[:-1]
    found = rig.agent.distribution.log_prob(steps.old_log_policy, steps.action)
    stored = batch.fields["behaviour_prob"].log() if actions == "grid" else batch.fields["behaviour_log_prob"]
    torch.testing.assert_close(found, stored[:-1][valid], atol=1e-3, rtol=1e-4)
    assert not steps.old_log_policy[~steps.action_mask].exp().any()
    assert abs(trainer.update(batch, 1, True).loss) < 1e3


def test_an_export_gives_each_parts_probabilities_end_to_end(tmp_path):
    task = [f"env.id={MASKED}", "env.action_mask=action_mask", "env.kwargs.actions=many_parts"]
    write_policy(tiny_rig(tmp_path, "ppo", *task, shards=1).agent, 1, tmp_path / "policy.pt2")
    mask = (torch.arange(23) >= 5)[None]
    given = torch.rand(1, 1, 23), torch.full((1, 4), -1), torch.zeros(1), torch.zeros(1, 0), mask
    found, _ = torch.export.load(tmp_path / "policy.pt2").module()(*given)
    assert found[0, :6].tolist() == [0, 0, 0, 0, 0, 1]
    assert [part.sum().item() for part in found[0].split([6, 6, 6, 5])] == pytest.approx([1] * 4)
