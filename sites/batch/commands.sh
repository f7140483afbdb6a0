# Running a batch system's commands, each with a deadline, and keeping what a submission printed.

# capture SECONDS COMMAND ARGUMENT...: sets $status, $answer to its stdout, and $errors to its stderr.
capture() {
    {
        IFS= read -rd '' errors
        read -r status
        # With a delimiter bash would read the pipe byte by byte, and a long queue's listing is megabytes.
        IFS= read -rN 2000000000 answer
    } < <(
        {
            answer=$(timeout -k 1 "$@")
            printf '\0%s\n%s' "$?" "$answer"
        } 2>&1
    )
}

# query COMMAND ARGUMENT...: replies with the exit status, stdout and stderr.
query() {
    local answer status errors
    SLURM_TIME_FORMAT=%s capture 30 "$@" </dev/null
    reply "$status" "$answer" "$errors"
}

# leave DIRECTORY [NAME TEXT]...: writes a job's paperwork, if it has a directory for that. Errors are ignored.
leave() {
    local directory=$1 text
    shift
    while [[ $directory ]] && (($#)); do
        text=${2%$'\n'}
        printf %s "${text:+$text$'\n'}" >"$directory/$1"
        shift 2
    done 2>/dev/null
}
