# Submitting to Slurm, with commands.sh. slurm.py builds the arguments and reads the replies.
# shellcheck disable=SC2154

# submit DEADLINE NAME PAPERWORK SCRIPT_SUBMIT SBATCH_ARGUMENT...
# Nothing is started in the last two thirds of the time, or after a failure: slurm.py decides how to go on.
submit() {
    local deadline=$1 name=$2 paperwork=$3
    [[ -z ${failed-} ]] && ((SECONDS * 3 < deadline)) || return 0
    if [[ $paperwork ]]; then
        leave "$paperwork" script.submit "$4"
        capture $((deadline - SECONDS)) sbatch "${@:5}" </dev/null
        leave "$paperwork" stdout.submit "$answer" stderr.submit "$errors"
    else
        # Keeping the two streams apart would cost two more processes.
        answer=$(exec timeout -k 1 $((deadline - SECONDS)) sbatch "${@:5}" </dev/null 2>&1)
        status=$? errors=
    fi
    reply "$name" "$status" "$errors"$'\n'"$answer"
    ((status == 0)) || failed=yes
}
