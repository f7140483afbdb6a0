# The wrapper's second process, which measures the job's memory and CPU time, and shows that the job is alive.
# shellcheck disable=SC2154

# watch_job PID: measures ten times a second at first, and slows down to every five seconds, or every second in a bundle.
watch_job() {
    local peak=0 noted=0 pause=100 seconds measuring=yes beat=$((SECONDS + heartbeat_secs)) stopping=''
    local processes longest=5000
    [[ -z $bundled ]] || longest=1000
    while :; do
        processes=()
        [[ -z $measuring ]] || measure "$1" || measuring=
        [[ -z $bundled ]] || enforce_limits "$1"
        if ((SECONDS >= beat)); then
            beat=$((SECONDS + heartbeat_secs))
            heartbeat "$1"
        fi
        pause=$((pause < longest ? pause + pause / 25 : pause))
        printf -v seconds %d.%03d $((pause / 1000)) $((pause % 1000))
        # Nothing ever comes on stdin, so this read is a sleep that starts no process.
        read -rt "$seconds"
        (($? > 128)) || return
    done
}

# heartbeat PID: these two files matter only for a job that the batch system does not list, and so cannot cancel.
heartbeat() {
    [[ -e $directory/.swif/alive ]] || : >"$directory/.swif/alive"
    [[ -e $directory/.swif/stop && -z $bundled ]] || return 0
    if [[ $stopping ]]; then kill -KILL -- "-$1"; else kill -TERM "$wrapper_id"; fi
    stopping=yes
}

# measure PID: keeps in .swif/peak the most KiB that a process and its descendants were seen to hold.
# Their CPU time follows, in hundredths of a second, since `times` misses the children of a killed shell.
# This works without accounting in Slurm.
measure() {
    local total=0 largest=0 ticks=0
    [[ -d /proc/$1 ]] || return
    # What srun starts is not among our descendants, and a figure that is too low would mislead.
    add_usage "$1" || {
        : >"$directory/.swif/peak"
        return 1
    }
    total=$((total > largest ? total : largest))
    # The file is rewritten only after some growth, since the directory may be on a busy network file system.
    if ((total > peak + peak / 100 || ticks > noted + noted / 20 + 50)); then
        peak=$((total > peak ? total : peak)) noted=$((ticks > noted ? ticks : noted))
        printf '%-12s %-12s\n' "$peak" "$noted" 1<>"$directory/.swif/peak"
    fi
    return 0
}

# add_usage PID: the kernel keeps each process's own peak, so a spike between two looks still counts.
add_usage() {
    local status='' stat='' list children child
    read -rd '' status <"/proc/$1/status"
    [[ $status != Name:?srun$'\n'* ]] || return
    processes+=("$1")
    if [[ $status =~ VmHWM:[[:space:]]*([0-9]+).*VmRSS:[[:space:]]*([0-9]+) ]]; then
        largest=$((BASH_REMATCH[1] > largest ? BASH_REMATCH[1] : largest)) total=$((total + BASH_REMATCH[2]))
    fi
    read -r stat <"/proc/$1/stat"
    if [[ ${stat##*) } =~ ^([^ ]+\ ){11}([0-9]+)\ ([0-9]+)\ ([0-9]+)\ ([0-9]+) ]]; then
        ticks=$((ticks + BASH_REMATCH[2] + BASH_REMATCH[3] + BASH_REMATCH[4] + BASH_REMATCH[5]))
    fi
    for list in "/proc/$1"/task/*/children; do
        children=()
        read -ra children <"$list"
        for child in "${children[@]}"; do add_usage "$child" || return; done
    done
}
