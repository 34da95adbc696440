#!/bin/bash
# Evaluates on a CPU of its own, and is optional: sbatch --chdir=RUN run/evaluator.sbatch
# Copy and edit it. rbi finds a run's jobs by the --chdir that run/submit.sh gives, and by their names.
#SBATCH --job-name=rbi-evaluator
#SBATCH --cpus-per-task=1
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -e
job=$SLURM_JOB_ID
trap 'scontrol requeue "$job"; exit' USR1  # If the time is up before the set-up is done.
# Set-up goes here, such as `module load` or activating the environment that has rbi.

# exec, or bash would die of Slurm's signals before Python has saved.
exec rbi eval --follow -- "${1:-.}"
