# Tasks that run detached, each with a directory. detached.py builds the calls and reads the replies.

# start TASK_DIRECTORY SCRIPT: run SCRIPT detached. It and its children hold the lock for as long as they live.
start() {
    local error
    error=$(
        exec 2>&1
        mkdir -p -- "$1" && cd -- "$1" && printf '%s\n' "$2" >script && exec 9>lock && flock -n 9 &&
            { is_void "$1" || setsid -f bash script </dev/null >>results 2>log; }
    ) || reply "${error:-it is locked}"
}

# void_unless_started TASK_DIRECTORY...: before `follow`. The files of a task that is found not to run go to another, so
# a start that is still on its way must come to nothing.
void_unless_started() {
    local task
    for task; do
        [[ -e $task/results ]] || { mkdir -p -- "${task%/*}" && echo "${task##*/}" >>"${task%/*}/void"; }
    done
}

# is_void TASK_DIRECTORY: if so, it is removed. Hold its lock.
is_void() {
    [[ -e ${1%/*}/void && $(<"${1%/*}/void") == *"${1##*/}"* ]] || return
    rm -rf -- "$1" || true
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
