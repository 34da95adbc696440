"""rbi's `atari-quick` and its peers, each for the same minutes on an idle machine, with sticky actions.

    python benchmarks/equal_time.py                                  all of it: two and a half hours
    python benchmarks/equal_time.py --who sb3-ppo --games Qbert      some of it

Each result is stored as it comes, and the same command goes on with those that are missing.
It prints a table, and puts it between its two marks in docs/results.md.
"""

import argparse
import itertools
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import race
from compare import table, this_machine
from records import Row, once, put_in_manual, stored_rows

from rbi.config.settings import STANDARD_STICKINESS
from rbi.envs.atari import game_ids
from rbi.store.run import Run
from rbi.store.shard_file import read_shard_meta
from rbi.store.trajectories import stored_shards

RESULTS = Path(__file__).with_suffix(".json")
MARK = "<!-- Written by benchmarks/equal_time.py -->\n"
GAMES = ("Breakout", "MsPacman", "Qbert")
WHO = ("atari-quick", "sample-factory", "sb3-ppo")


def run_peer(who: str, game: str, seed: int, minutes: float) -> Row:
    """Its evaluation samples the policy, as both peers' own do on Atari."""
    options = {"seed": seed, "minutes": minutes, "sticky": STANDARD_STICKINESS, "greedy": 0}
    last = race.peer_evaluations(who, game, games=race.FRESH_GAMES, evaluations=1, **options)[-1]
    return outcome(last["minutes"], last["steps"], last["training_games"], last["mean"])


def run_preset(preset: str, game: str, seed: int, minutes: float) -> Row:
    """It ends sooner if it reaches the preset's own limit of steps."""
    overrides = [f"env.id={game}", f"env.sticky_actions={STANDARD_STICKINESS}", "stop.score=null"]
    overrides += ["store.disk_budget_gb=null"]  # Every shard is read afterwards.
    with tempfile.TemporaryDirectory() as folder:
        seconds = race.train(preset, folder, f"seed={seed}", f"stop.minutes={minutes}", *overrides)
        root = Run.open(Path(folder)).trajectories
        shards = [read_shard_meta(shard.path(root)) for shard in stored_shards(root)]
        evaluation = race.fresh_mean(folder, "--weights=latest")
    steps, games = 0, []
    for shard in sorted(shards, key=lambda shard: shard.trajectory):
        steps += shard.steps
        games += [(steps, piece.score) for piece in shard.pieces if piece.finished]
    return outcome(seconds / 60, steps, games, evaluation)


def outcome(minutes: float, steps: int, games: Sequence[tuple[int, float]], evaluation: float) -> Row:
    """`games` has the step at which each training game ended, and its score."""
    late = [score for step, score in games if step > 0.75 * steps]
    return {
        "took_minutes": round(minutes, 1),
        "steps": steps,
        "training": round(statistics.mean(late), 2) if late else None,
        "training_games": len(late),
        "evaluation": round(evaluation, 2),
    }


def tables(rows: list[Row]) -> str:
    header = ["game", "who", "seed", "minutes", "steps", "training, last quarter", "evaluation"]
    by_machine: dict[str, list[list[str]]] = {}
    for row in sorted(rows, key=lambda row: (row["minutes"], row["game"], row["who"], row["seed"])):
        title = race.PEERS[row["who"]][0] if row["who"] in race.PEERS else f"rbi, `{row['who']}`"
        training = "no game ended" if row["training"] is None else f"{row['training']:,.1f}"
        figures = [
            row["seed"],
            row["took_minutes"],
            f"{row['steps']:,}",
            training,
            f"{row['evaluation']:,.1f}",
        ]
        by_machine.setdefault(row["machine"], []).append([row["game"], title, *map(str, figures)])
    return "\n".join(table(machine, header, cells) for machine, cells in by_machine.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--who", nargs="*", default=WHO, help=f"presets, or: {', '.join(race.PEERS)}")
    names = [name.removeprefix("ALE/").removesuffix("-v5") for name in game_ids()]
    parser.add_argument("--games", nargs="*", default=GAMES, choices=names, metavar="GAME")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--minutes", type=float, default=15.0)
    parser.add_argument(
        "--results", type=Path, default=RESULTS, help="with another, the docs stay as they are"
    )
    given = parser.parse_args()

    for seed, game, who in itertools.product(given.seeds, given.games, given.who):
        job = {"machine": this_machine(), "who": who, "game": game, "seed": seed, "minutes": given.minutes}
        run = run_peer if who in race.PEERS else run_preset
        once(given.results, job, run, who, game, seed, given.minutes)
    print(text := tables(stored_rows(given.results)))
    if given.results == RESULTS:
        put_in_manual(MARK, text)


if __name__ == "__main__":
    main()
