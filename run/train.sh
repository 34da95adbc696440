#!/usr/bin/env bash
# Trains on Pong into runs/pong. Further arguments go to `rbi train`, as in: run/train.sh stop.minutes=10
# Another game gets a folder of its own, and needs a stop, or it ends at Pong's winning score:
# run/train.sh env.id=ALE/MsPacman-v5 stop.minutes=30 trains into runs/mspacman.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
use_environment ""

game=pong id=ALE/Pong-v5
for word in "$@"; do
    if [[ $word == env.id=* ]]; then
        id=${word#env.id=}
        game=$(sed -E 's,.*[=/:],,; s/(NoFrameskip|Deterministic)?-v[0-9]+//' <<<"$word" | tr -cd '[:alnum:]' | tr '[:upper:]' '[:lower:]')
    fi
done
if grep -qisF -e "\"ALE/$game-v5\"" -e "\"$id\"" runs/pong/run.json; then # Earlier releases put every game there.
    game=pong
fi
exec rbi train pong --run "runs/${game:-pong}" "$@"
