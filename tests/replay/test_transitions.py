from rbi.launch.prepare import load_settings
from rbi.store import filmstrip
from tests.support.envs import CODED
from tests.support.rig import Rig


def test_a_batch_of_transitions_inflates_only_short_strips(tmp_path, monkeypatch):
    long_games = ["env.kwargs.shape=[6, 7, 1]", "env.kwargs.shortest=250", "env.kwargs.longest=250"]
    rig = Rig(
        tmp_path,
        load_settings("apex-atari", [f"env.id={CODED}", *long_games, "batch_size=64", "learner.workers=0"]),
    )
    rig.play(2)
    inflated, decode = [], filmstrip.decode
    monkeypatch.setattr(filmstrip, "decode", lambda *strip: inflated.append(decode(*strip)) or inflated[-1])

    frames_used = rig.batch().observations.shape[:2].numel()

    assert frames_used == 64 * 7
    assert frames_used / 2 < sum(map(len, inflated)) <= 2.2 * frames_used
