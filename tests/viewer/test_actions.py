"""Masks and actions of several parts on an episode's page, in a real Chromium."""

import numpy as np
import pytest
from playwright.sync_api import expect

from rbi import open_run
from tests.support.masked import MASKED
from tests.support.stored import SMALL, stored_run
from tests.support.viewing import serving

pytestmark = pytest.mark.xdist_group("browser")

TASK = [f"env.id={MASKED}", "env.action_mask=action_mask", *SMALL]


def test_masked_combinations_have_no_bars(tmp_path, page):
    run = stored_run(tmp_path / "run", "apex-cartpole", *TASK, "env.kwargs.actions=parts", shards=1)
    episode = open_run(run.path).episode(0)
    names = np.array([f"{first} {second}" for first in (10, 11, 12) for second in (-1, 0, 1, 2)])
    with serving(run.path) as url:
        page.goto(f"{url}#/episodes/0/3")
        forbidden = names[~episode.fields["action_mask"][3]].tolist()
        expect(page.locator("#actions .masked td:first-child")).to_have_text(forbidden)
        expect(page.locator("#actions .meter")).to_have_count(12 - len(forbidden))
        expect(page.locator("#actions .chosen td:first-child")).to_have_text(names[episode.actions[3]])


def test_each_of_many_parts_has_a_line_of_its_choices(tmp_path, page):
    run = stored_run(tmp_path / "run", "ppo-cartpole", *TASK, "env.kwargs.actions=many_parts", shards=1)
    episode = open_run(run.path).episode(0)
    choices = np.array([*range(1, 7), *range(6), *range(6), *range(-5, 0)]).astype(str)
    with serving(run.path) as url:
        page.goto(f"{url}#/episodes/0/3")
        forbidden = choices[~episode.fields["action_mask"][3]].tolist()
        expect(page.locator("#actions .masked")).to_have_text(forbidden)
        expect(page.locator("#actions .chosen")).to_have_text(list(map(str, episode.env_actions[3])))
