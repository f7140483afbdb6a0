# Slurm's commands, each with a deadline. slurm.py builds the arguments and reads the replies.

# submit DEADLINE NAME SBATCH_ARGUMENT...
# Nothing is started in the last two thirds of the time, or after a failure: slurm.py decides how to go on.
submit() {
    local deadline=$1 name=$2 answer
    shift 2
    [[ -z ${failed-} ]] && ((SECONDS * 3 < deadline)) || return 0
    answer=$(timeout -k 1 $((deadline - SECONDS)) sbatch "$@" 2>&1 </dev/null)
    failed=$?
    reply "$name" "$failed" "$answer"
    ((failed)) || failed=
}

# query COMMAND ARGUMENT...: replies with the exit status, stdout and stderr.
query() {
    local answer status errors
    {
        IFS= read -rd '' errors
        IFS= read -rd '' answer
        read -r status
    } < <(
        {
            answer=$(SLURM_TIME_FORMAT=%s timeout -k 1 30 "$@" </dev/null)
            printf '\0%s\0%s\n' "$answer" "$?"
        } 2>&1
    )
    reply "$status" "$answer" "$errors"
}
