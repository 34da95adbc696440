import sys

import pytest

from rbi.agents import AGENTS
from rbi.config.documentation import annotated_yaml, preset_summaries
from rbi.config.validation import described_keys
from rbi.errors import UsageError
from rbi.launch.prepare import load_settings

CLEAN = "agent: r2d2\nlr: 0.0001\nenv:\n  id: ALE/Pong-v5\nstop:\n  env_steps: 1000000\n"


@pytest.fixture
def load(tmp_path):
    def load(content, *overrides):
        path = tmp_path / "config.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(str(path), overrides)

    return load


def test_exponents_are_numbers(load):
    settings = load("agent: r2d2\nenv.id: CartPole-v1\nlr: 3e-4", "stop.env_steps=1e6")
    assert (settings.lr, settings.stop.env_steps) == (0.0003, 1_000_000)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        f"# café\n{CLEAN}".encode("latin-1"),
        CLEAN.replace("1000000", "1_000_000"),
        CLEAN.replace("r2d2", "R2D2"),
        CLEAN.replace("ALE/Pong-v5", "pong"),
        CLEAN.replace("ALE/Pong-v5", "Pong"),
        CLEAN.replace("ALE/Pong-v5", "PongNoFrameskip-v4"),
        CLEAN.replace("0.0001", "1e-4"),
        CLEAN + "player:\n",
        CLEAN + "player:\nplayer.envs: 16\n",
        CLEAN + "double: yes\n",
    ],
)
def test_files_as_people_save_them_give_the_clean_files_settings(load, content):
    assert load(content) == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "lr: 1\n", "line 7.*duplicate key"),
        (CLEAN + "env.id: CartPole-v1\n", "line 7: duplicate key 'env.id', which line 4 sets too"),
        (CLEAN + "stop:\n  minutes: 1\n", "line 7.*duplicate key"),
        (CLEAN + "lr.start: 1\n", "line 7: 'lr' is a section here, and a value on line 2"),
        (CLEAN + "player.envs: 2\nplayer: 3\n", "line 8: duplicate key 'player'"),
        (CLEAN + "player:\n  envs: 1,000\n", "line 8: player.envs = '1,000': should be a valid integer"),
        (CLEAN + "gama: 0.9\n", "line 7: Unknown key 'gama'.*'gamma'"),
        (CLEAN + "x." * 400 + "x: 1\n", "line 7: a config may nest 12 deep"),
        (CLEAN + "player: [\n", "line 8"),
        (CLEAN + "player: 3\n", "'player' is a section"),
        (CLEAN + "seed: true\n", "seed = True: cannot be true or false"),
        (CLEAN + "gamma: .nan\n", "gamma"),
        (CLEAN + "x: " + "[" * 5000, "may nest 12 deep"),
        (CLEAN + "x: &x [*x]\n", "aliases"),
        (CLEAN + "#" * 70_000, "larger than 64 KiB"),
        (CLEAN + "x: !!python/object/apply:print [1]\n", "line 7"),
        ("", "must hold settings"),
        ("agent: r2d2\n", "'env.id' must be set"),
        ("agent: r2d3\n", "Did you mean 'r2d2'"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_bad_file_gets_its_cause(load, content, message):
    with pytest.raises(UsageError, match=message):
        load(content)


def test_a_bad_override_is_not_blamed_on_the_file(load):
    with pytest.raises(UsageError, match=r"^lr = -1"):
        load(CLEAN, "lr=-1")


def test_bare_switches_reach_an_environment_as_switches_and_dates_as_text(load):
    kwargs = load("agent: apex\nenv.id: X\nenv.kwargs: {a: no, b: 'no', on: [Yes], d: 2024-01-02}").env.kwargs
    assert kwargs == {"a": False, "b": "no", "on": [True], "d": "2024-01-02"}


def test_a_tilde_in_a_path_is_the_home_folder(load, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setattr("sys.path", list(sys.path))
    settings = load(CLEAN + "python_path: ~/code\noffline.runs: ~/run\nslurm.python: ~/bin/python")
    assert (settings.python_path, settings.offline.runs) == (("/home/me/code",), ("/home/me/run",))
    assert settings.slurm.python == "/home/me/bin/python"


def test_a_later_override_wins_and_leaves_the_rest_of_its_section():
    settings = load_settings("r2d2-pong", ["network.lstm=1", "network.lstm=2", "stop.score=null"])
    assert (settings.network.lstm, settings.network.features, settings.stop.score) == (2, 256, None)


@pytest.mark.parametrize("preset", preset_summaries())
def test_a_printed_preset_reads_back_as_the_same_settings(load, preset):
    assert load(annotated_yaml(load_settings(preset))) == load_settings(preset)


@pytest.mark.parametrize("preset", [name for name in preset_summaries() if name.endswith("-cartpole")])
def test_small_task_presets_have_no_step_or_update_limit(preset):
    """Unless they are for data of any task, whose best score nobody knows."""
    settings = load_settings(preset)
    assert settings.stop.model_dump(exclude_none=True).keys() == {
        "updates" if settings.needs_data else "score"
    }


@pytest.mark.parametrize("agent", AGENTS)
def test_every_setting_says_what_it_means(agent):
    assert [key for key, field in described_keys(AGENTS[agent]) if not field.description] == []


@pytest.mark.parametrize("nothing", ["{}", "null"])
def test_an_environments_arguments_can_be_taken_back(nothing):
    assert load_settings("agent57-deepsea", ["env.id=CartPole-v1", f"env.kwargs={nothing}"]).env.kwargs == {}


def test_a_whole_section_cannot_be_unset():
    with pytest.raises(UsageError, match=r"'stop' is a section.*stop\.score"):
        load_settings("pong", ["stop=null"])


@pytest.mark.parametrize("stop", ["null", "9767"])
def test_ppo_cannot_outlast_its_learning_rate(stop):
    with pytest.raises(UsageError, match="where lr is 0"):
        load_settings("ppo-atari", [f"stop.updates={stop}"])
