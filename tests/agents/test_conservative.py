"""The conservative penalty, beside a plain loop over whole episodes."""

import numpy as np
import pytest
import torch
from scipy.special import logsumexp

from tests.support.agents import learning_steps, outputs_over_episode, scramble, tiny_rig, variant
from tests.support.envs import PLAYED
from tests.support.masked import MASKED


def updated(rig, batch, penalty):
    agent = type(rig.agent)(rig.settings.model_copy(update={"conservative_penalty": penalty}), rig.run.spaces)
    scramble(agent.networks, seed=1)
    return agent.trainer().update(batch, 1, True)


@pytest.mark.parametrize(
    ("agent", "own"),
    [
        ("apex", ["rescale=true"]),
        ("apex", ["histogram.bins=7"]),
        ("r2d2", ["burn_in=20", "length=4", "period=2"]),
        ("rainbow", ["noisy=false"]),
        ("rbi", []),
    ],
)
def test_the_loss_gains_the_papers_term_and_the_priorities_do_not(tmp_path, agent, own):
    rig = tiny_rig(tmp_path, agent, *own)
    batch, gaps, weights = rig.batch(), [], []
    for weight, seed, steps in learning_steps(rig, batch):
        q = outputs_over_episode(rig.agent, rig.agent.q, seed)
        if agent == "rainbow":
            q = q.softmax(-1) @ torch.linspace(rig.settings.v_min, rig.settings.v_max, rig.settings.atoms)
        gaps += [logsumexp(q[t].numpy()) - q[t, PLAYED[seed][t].action].item() for t in steps]
        weights += [weight] * len(steps)

    plain, conservative = updated(rig, batch, 0), updated(rig, batch, 3)

    assert conservative.loss - plain.loss == pytest.approx(3 * np.mean(np.multiply(gaps, weights)), rel=1e-3)
    assert conservative.metrics["conservative_gap"] == pytest.approx(np.mean(gaps), rel=1e-3)
    assert torch.equal(conservative.priorities, plain.priorities)


def test_it_raises_the_taken_action_and_lowers_the_others_by_their_softmax(tmp_path):
    rig = tiny_rig(tmp_path, "apex", "conservative_penalty=2", "replay.importance_exponent=0")
    batch, q = rig.batch(), torch.tensor([0.0, 1, -1], requires_grad=True)
    agent = variant(rig, value_losses=lambda self, steps, online, targets: 0 * targets)
    agent.networks["table"] = table = torch.nn.ParameterList([q])
    agent.q.head.register_forward_hook(lambda head, features, outputs: table[0].expand_as(outputs))
    batch.weights.fill_(1)
    trainer = agent.trainer()
    trainer.optimiser.gradient_clip = None
    expected = 2 * (q.softmax(0) - batch.fields["action"][0].bincount(minlength=3) / len(batch.weights))
    trainer.update(batch, 1, False)
    torch.testing.assert_close(table[0].grad, expected)


def test_a_masked_action_is_left_out_of_the_sum(tmp_path):
    rig = tiny_rig(
        tmp_path, "apex", f"env.id={MASKED}", "env.action_mask=action_mask", "conservative_penalty=1"
    )
    batch = rig.batch()
    rig.agent.q.head.register_forward_hook(lambda head, features, q: 0 * q)
    gap = rig.agent.trainer().update(batch, 1, True).metrics["conservative_gap"]
    assert gap == pytest.approx(batch.fields["action_mask"][0].sum(-1).log().mean().item())
