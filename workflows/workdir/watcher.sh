# The wrapper's second process, which measures the job's memory and shows that the job is alive.
# shellcheck disable=SC2154

# watch_job PID: it looks ten times a second at first, and every five seconds in the end.
watch_job() {
    local peak=0 pause=100 seconds measuring=yes beat=$((SECONDS + heartbeat_secs)) stopping=''
    while :; do
        printf -v seconds %d.%03d $((pause / 1000)) $((pause % 1000))
        # Its input is a pipe on which nothing comes. Waiting for that starts no process, as sleep would.
        read -rt "$seconds"
        (($? > 128)) || return
        [[ -z $measuring ]] || measure_memory "$1" || measuring=
        if ((SECONDS >= beat)); then
            beat=$((SECONDS + heartbeat_secs))
            heartbeat "$1"
        fi
        pause=$((pause < 5000 ? pause + pause / 25 : pause))
    done
}

# heartbeat PID: these two files matter only for a job that the batch system does not list, and so cannot cancel.
heartbeat() {
    [[ -e $directory/.swif/alive ]] || : >"$directory/.swif/alive"
    [[ -e $directory/.swif/stop ]] || return 0
    if [[ $stopping ]]; then kill -KILL -- "-$1"; else kill -TERM $$; fi
    stopping=yes
}

# measure_memory PID: keeps in .swif/peak the most KiB that a process and its descendants were seen to hold.
# It needs no accounting in Slurm.
measure_memory() {
    local total=0 largest=0
    [[ -d /proc/$1 ]] || return
    # What srun starts is not among our descendants, and a figure that is too low would mislead.
    add_memory "$1" || {
        : >"$directory/.swif/peak"
        return 1
    }
    # Rewritten only when it has grown by 1%: the directory may be on a busy network file system.
    if (((total > largest ? total : largest) > peak + peak / 100)); then
        peak=$((total > largest ? total : largest))
        printf '%-12s\n' "$peak" 1<>"$directory/.swif/peak"
    fi
    return 0
}

# add_memory PID: the kernel keeps each process's own peak, so a spike between two looks still counts.
add_memory() {
    local status='' list children child
    read -rd '' status <"/proc/$1/status"
    [[ $status != Name:?srun$'\n'* ]] || return
    if [[ $status =~ VmHWM:[[:space:]]*([0-9]+).*VmRSS:[[:space:]]*([0-9]+) ]]; then
        largest=$((BASH_REMATCH[1] > largest ? BASH_REMATCH[1] : largest)) total=$((total + BASH_REMATCH[2]))
    fi
    for list in "/proc/$1"/task/*/children; do
        children=()
        read -ra children <"$list"
        for child in "${children[@]}"; do add_memory "$child" || return; done
    done
}
