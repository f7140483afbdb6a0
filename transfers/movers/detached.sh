# Tasks that run detached, each with a directory. detached.py builds the calls and reads the replies.

# start TASK_DIRECTORY SCRIPT: run SCRIPT detached. It and its children hold the lock for as long as they live.
start() {
    local error
    error=$(
        exec 2>&1
        mkdir -p -- "$1" && cd -- "$1" && printf '%s\n' "$2" >script && exec 9>lock && flock -n 9 &&
            setsid -f bash script </dev/null >>results 2>log
    ) || reply "${error:-it is locked}"
}

# follow TASK_DIRECTORY SECONDS: replies with whether the task runs, then with the replies that it has made.
follow() {
    local running=no fields count
    [[ ! -e $1/lock ]] || flock -w "$2" 9 9>>"$1/lock" || running=yes
    reply task "$1" "$running"
    [[ -e $1/results ]] || return 0
    # A reply that is still being written is left for the next look.
    while IFS= read -rd '' count && mapfile -td '' -n "$count" fields && [[ ${fields[-1]-} == end ]]; do
        reply "${fields[@]}"
    done <"$1/results"
}

# skip TASK_DIRECTORY ID...
skip() {
    local id
    for id in "${@:2}"; do : >"$1/skip.$id"; done
}

# forget TASK_DIRECTORY PARTIAL_FILE...
forget() {
    rm -f -- "${@:2}"
    rm -rf -- "$1"
}
