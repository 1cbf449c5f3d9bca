#!/bin/bash
# Runs a search on exactly this allocation, and requeues itself until the search has ended:
#
#   sbatch tune.sbatch search.py [ARG...]
#
# The script must continue where it left off; docs/cluster.md shows the four lines that this takes.
#SBATCH --job-name=tune
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Five minutes before the time limit, Slurm signals this shell alone.
#SBATCH --signal=B:USR1@300

tunefork slurm "$@" &
search=$!

save_and_requeue() {
    kill -TERM "$search"
    wait "$search"
    scontrol requeue "$SLURM_JOB_ID"
    exit
}
trap save_and_requeue USR1
# On pre-emption or scancel, stay until the search has saved.
trap 'kill -TERM "$search"; wait "$search"; exit' TERM

wait "$search"
