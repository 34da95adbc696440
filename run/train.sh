#!/usr/bin/env bash
# Trains on Pong into runs/pong. Further arguments go to `rbi train`, as in: run/train.sh stop.minutes=10
set -euo pipefail
source "$(dirname "$0")/environment.sh"
use_environment ""
exec rbi train pong --run runs/pong "$@"
