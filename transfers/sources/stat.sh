# Runs `examine` of sources.sh where a directory may be frozen. Only processes that nobody waits for touch the files.
# shellcheck disable=SC2153

# promptly SECONDS PATH...: as `examine`. Once a call has timed out, later calls reply with nothing.
promptly() {
    local replies
    [[ ! ${late-} ]] || return 0
    exec {replies}< <(exec </dev/null 2>/dev/null && examine "${@:2}")
    # tail passes on all or nothing.
    timeout "$1" tail -c 100M <&"$replies" || { late=yes && give_up_on $!; }
    exec {replies}<&-
}

# side_by_side SECONDS [NUMBER PATH]...: replies with each file's number, stamp and error, until all have been silent
# for that long. Each directory has a process of its own, and a pair of dashes ends its files.
side_by_side() {
    local seconds=$1 lines number stamp error
    shift
    exec {lines}< <(
        exec </dev/null 2>/dev/null
        files=()
        while (($#)); do
            if [[ $1 == - ]]; then
                one_by_one "${files[@]}" &
                files=()
            else
                files+=("$1" "$2")
            fi
            shift 2
        done
        wait
    )
    while IFS=/ read -rt "$seconds" -u "$lines" number stamp error; do reply "$number" "$stamp" "$error"; done
    # If the pipe is still open, the processes are hanging.
    read -rt 0 -u "$lines" || give_up_on $!
}

one_by_one() {
    local number
    # shellcheck disable=SC2329 # examine calls it.
    reply() { echo "$number/$2/${3//$'\n'/ }"; }
    while (($#)); do
        number=$1
        if [[ -f $2 && -r $2 ]]; then stat -Lc "$number/$STAMP/" -- "$2"; else examine "$2"; fi
        shift 2
    done
}

# give_up_on PID: kills the process and its descendants, so that they do not pile up.
give_up_on() {
    local children=() child
    read -ra children <"/proc/$1/task/$1/children"
    kill -KILL "$1"
    for child in "${children[@]}"; do give_up_on "$child"; done
} 2>/dev/null
