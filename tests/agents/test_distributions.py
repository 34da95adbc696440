"""Against torch.distributions, and against what many draws give."""

import math

import pytest
import torch
from torch import distributions

from rbi.rl.distributions import Categorical, ClippedGaussian


def gaussian(means, deviations):
    return torch.cat([torch.tensor(means), torch.tensor(deviations).log()])


def test_a_categorical_agrees_with_torchs():
    family, outputs = Categorical(3), torch.tensor([[1.0, -2, 0.5], [0, 3, 3]])
    (old, new), (p, q) = family.policy(outputs), (distributions.Categorical(logits=each) for each in outputs)
    found = [family.log_prob(old, torch.tensor(2)), family.entropy(old), family.kl(old, new)]
    torch.testing.assert_close(
        found, [p.log_prob(torch.tensor(2)), p.entropy(), distributions.kl_divergence(p, q)]
    )


def test_within_its_bounds_a_gaussian_agrees_with_torchs():
    family, action = ClippedGaussian(2), torch.tensor([0.999, -0.4])
    old, new = gaussian([0.2, -3.0], [0.5, 2.0]), gaussian([-0.1, 1.0], [0.1, 3.0])
    p, q = (distributions.Normal(each[:2], each[2:].exp()) for each in (old, new))
    expected = [p.log_prob(action), p.entropy(), distributions.kl_divergence(p, q)]
    found = [family.log_prob(old, action), family.entropy(old), family.kl(old, new)]
    torch.testing.assert_close(found, [each.sum() for each in expected])


@pytest.mark.parametrize("bound", [-1.0, 1.0])
def test_a_bound_is_as_likely_as_the_share_of_draws_that_are_clipped_to_it(bound):
    family, policy = ClippedGaussian(1), gaussian([0.5], [1.5])
    draws = family.draw(policy, torch.randn(200_000, 1, generator=torch.Generator().manual_seed(0)))
    share = (draws == bound).float().mean().item()
    assert family.log_prob(policy, torch.tensor([bound])).exp().item() == pytest.approx(share, abs=0.003)


def test_a_density_beyond_float32_has_a_finite_logarithm():
    policy = gaussian([0.0] * 17, [1e-3] * 17)
    log_prob = ClippedGaussian(17).log_prob(policy, torch.zeros(17))
    assert log_prob.exp().isinf()
    assert log_prob.item() == pytest.approx(-17 * math.log(1e-3 * math.sqrt(2 * math.pi)))


def test_a_mean_far_from_a_bound_that_was_taken_is_pulled_towards_it():
    policy = gaussian([-3.0, 3.0], [0.1, 0.1]).requires_grad_()
    ClippedGaussian(2).log_prob(policy, torch.ones(2)).backward()
    # 40 deviations away, the tail's slope is nearly the density's: 40 / 0.1. The other mean is far enough.
    assert policy.grad[:2].tolist() == pytest.approx([400, 0], rel=0.01, abs=1e-6)


@pytest.mark.parametrize("deviation", [1, 0.03, 1e-3, 1e-4, 1e-5])
def test_a_bound_far_from_a_narrow_gaussian_has_the_gradient_that_float64_gives(deviation):
    means = torch.tensor([-29, *torch.linspace(-1, 0.5, 199)], requires_grad=True)
    policy = torch.stack([means, torch.full_like(means, math.log(deviation))], -1)
    found = ClippedGaussian(1).log_prob(policy, torch.ones(200, 1))
    expected = torch.special.log_ndtr((means.double() - 1) / deviation)

    torch.testing.assert_close(found, expected.float(), rtol=1e-5, atol=0)
    gradients = [torch.autograd.grad(each.sum(), means) for each in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=2e-3, atol=0)
