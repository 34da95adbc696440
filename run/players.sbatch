#!/bin/bash
# Players, one in each task of the array: sbatch --chdir=RUN --array=0-15 run/players.sbatch
# Copy and edit it. rbi finds a run's jobs by the --chdir that run/submit.sh gives, and by their names.
#SBATCH --job-name=rbi-player
#SBATCH --cpus-per-task=1
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -e
# Set-up goes here, such as `module load` or activating the environment that has rbi.

# exec, or bash would die of Slurm's signals before Python has saved.
if ((${SLURM_NTASKS:-1} > 1)); then  # With --ntasks, one job holds many players.
    exec srun rbi play -- "${1:-.}"
fi
exec rbi play -- "${1:-.}"
