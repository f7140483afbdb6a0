# Slurm's commands, with commands.sh. __init__.py builds the arguments, and replies.py reads the answers.
# shellcheck disable=SC2154

# The commands take options from the environment, where a user's rc files could hide a job or change a submission.
unset "${!SBATCH_@}" "${!SQUEUE_@}" "${!SCANCEL_@}" "${!SACCT_@}" "${!SCONTROL_@}"
unset SLURM_CLUSTERS SLURM_HINT SLURM_HOSTFILE SLURM_UMASK SLURM_EXIT_ERROR SLURM_DEBUG_FLAGS

# submit DEADLINE NAME DIRECTORY PAPERWORK SCRIPT_SUBMIT SBATCH_ARGUMENT...
# Nothing is started in the last two thirds of the time, or after a failure: the caller decides how to go on.
submit() {
    local deadline=$1 name=$2 paperwork=$4
    [[ -z ${failed-} ]] && ((SECONDS * 3 < deadline)) || return 0
    # This becomes the job's SLURM_SUBMIT_DIR.
    cd -- "$3" 2>/dev/null || cd / || return
    if [[ $paperwork ]]; then
        leave "$paperwork" script.submit "$5"
        capture $((deadline - SECONDS)) sbatch "${@:6}" </dev/null
        leave "$paperwork" stdout.submit "$answer" stderr.submit "$errors"
    else
        # Keeping the two streams apart would cost two more processes.
        answer=$(exec timeout -k 1 $((deadline - SECONDS)) sbatch "${@:6}" </dev/null 2>&1)
        status=$? errors=
    fi
    reply "$name" "$status" "$errors"$'\n'"$answer"
    ((status == 0)) || failed=yes
}
