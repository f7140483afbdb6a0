# A watcher process beside a copy task, which notices when a step stalls, as in a frozen directory. The script asks it
# before each step, so once it has reported a stall, the other files can safely go to another task.
# shellcheck disable=SC2154

start_watching() {
    exec {results}>&1
    coproc watcher { watch_steps; }
    exec {questions}>&"${watcher[1]}" {answers}<&"${watcher[0]}"
}

# may_start_step ID[,ID]...: the id is - for a step that reads many files, and changes none that another task could want.
may_start_step() {
    local answer
    echo "$1" >&"$questions" && read -rt 60 -u "$answers" answer && [[ $answer == yes ]]
}

# A step has stalled if it reads and writes less than a megabyte in a second.
watch_steps() {
    local id=- heard='' piece ticks=0 before=0 bytes kept='' state=unstuck now
    while :; do
        read -rt 0.5 piece
        case $? in
            0)
                heard+=$piece
                if [[ $kept && $heard != "$kept" ]]; then echo no; else id=$heard ticks=0 && echo yes; fi
                heard=''
                continue
                ;;
            1) return ;;
        esac
        heard+=$piece
        ((++ticks % 2)) || continue
        bytes=0
        add_bytes $$
        now=$state
        ((ticks == 1)) || if ((bytes - before < 1000000)); then now=stalled kept=$id; else now=unstuck; fi
        [[ $now == "$state" ]] || reply "$now" "$id" '' end >&"$results"
        before=$bytes state=$now
    done
}

# add_bytes PID: adds to $bytes what that process and those below it have read and written.
add_bytes() {
    local name count children=() child
    [[ $1 != "$BASHPID" ]] || return 0
    while read -r name count; do
        [[ $name != @(rchar|wchar|read_bytes|write_bytes): ]] || bytes=$((bytes + count))
    done <"/proc/$1/io"
    read -ra children <"/proc/$1/task/$1/children"
    for child in "${children[@]}"; do add_bytes "$child"; done
} 2>/dev/null
