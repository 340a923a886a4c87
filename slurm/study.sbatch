#!/usr/bin/env bash
# A study as a job array, one run for each task. It takes the arguments of `padchannel study`:
#
#   sbatch slurm/study.sbatch paper --data-path /data/imagenet --output-dir runs/paper
#
# Options before the script's name override those below, such as --array=0-9 for ten runs.
#SBATCH --job-name=padchannel
#SBATCH --array=0-39
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

out_of_time=no
# Slurm warns this shell two minutes before the time limit, and sends TERM on pre-emption.
trap 'out_of_time=yes; kill -TERM "$study"' USR1
trap 'kill -TERM "$study"' TERM

# A fault that lasts is better met on another node than waited out on this one.
padchannel study --patience-minutes 10 "$@" --run "$SLURM_ARRAY_TASK_ID" &
study=$!

# A trap ends `wait` early, while the checkpoint is still being written.
while kill -0 "$study" 2>/dev/null; do wait "$study"; done
wait "$study"
status=$?

# Slurm requeues a pre-empted task itself, but not one whose time is up.
if [[ $out_of_time == yes && $status != 0 ]]; then
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}"
fi
exit "$status"
