# Does for an attempt in a bundle what the batch system does for a job of its own. The wrapper calls these functions.
# shellcheck disable=SC2154,SC2034

# Seconds between SIGTERM and SIGKILL.
KILL_WAIT=5

# Sets $oom_counter to the file in which the kernel counts the bundle's out-of-memory kills, if Slurm uses cgroups.
find_oom_counter() {
    local controllers path
    oom_counter=''
    while IFS=: read -r _ controllers path; do
        [[ $path == */step_* ]] || continue
        if [[ ,$controllers, == *,memory,* ]]; then
            oom_counter=/sys/fs/cgroup/memory$path/memory.oom_control
        elif [[ -z $controllers && -z $oom_counter ]]; then
            oom_counter=/sys/fs/cgroup${path%/step_*}/memory.events
        fi
    done 2>/dev/null </proc/self/cgroup
}

# The watcher tells the wrapper by a signal why the command must end, since a file could not be written on a full disk.
begin_limits() {
    trap 'verdict=TIMEOUT; pass_on TERM' ALRM
    trap 'verdict=CANCELLED; pass_on TERM' PROF
    trap 'verdict=OUT_OF_MEMORY; pass_on KILL' VTALRM
}

# enforce_limits PID: the watcher calls this after each measurement.
enforce_limits() {
    ((${#spent[@]} == 0)) || drop_tickets
    [[ -d /proc/$1 ]] || return 0
    if [[ ${kill_at-} ]]; then
        ((SECONDS < kill_at)) || kill -KILL -- "-$1"
    elif [[ -e $directory/.swif/stop ]]; then
        kill -PROF "$wrapper_id" && kill_at=$((SECONDS + KILL_WAIT))
    elif ((time_limit && SECONDS - began > time_limit)); then
        kill -ALRM "$wrapper_id" && kill_at=$((SECONDS + KILL_WAIT))
    elif ((memory_limit && peak > memory_limit)) && holds_too_much; then
        kill -VTALRM "$wrapper_id" && kill_at=$SECONDS
    fi
}

# The measured sum counts a shared page once for each process, and counts mapped files, which the kernel can drop.
holds_too_much() {
    local process sizes held=0
    for process in "${processes[@]}"; do
        sizes=''
        read -rd '' sizes <"/proc/$process/smaps_rollup"
        if [[ $sizes =~ Pss_Anon:\ *([0-9]+).*Pss_Shmem:\ *([0-9]+) || $sizes =~ Pss:\ *([0-9]+)() ]]; then
            held=$((held + BASH_REMATCH[1] + BASH_REMATCH[2]))
        fi
    done
    ((held > memory_limit))
}

# kill_leftovers GROUP: succeeds once no process is left of the command.
kill_leftovers() {
    local give_up_at=$((SECONDS + 60))
    while find_leftovers "$1"; do
        ((SECONDS < give_up_at)) || return
        kill -KILL -- "-$1" "${leftovers[@]}" 2>/dev/null
        sleep 0.02
    done
}

# Sets $verdict to how the attempt ended, unless Slurm is ending the whole bundle. Then only Slurm can say why.
decide_verdict() {
    trap '' ALRM PROF VTALRM
    killed_by_kernel=''
    if [[ $child && -z $whole ]]; then
        verdict=''
        echo "swif: a process of the job could not be killed" >&2
    elif [[ $verdict == TIMEOUT ]]; then
        echo "swif: the job has reached its time limit of $time_limit s" >&2
    elif [[ $verdict == OUT_OF_MEMORY ]]; then
        echo "swif: the job has used more than its memory limit of $((memory_limit * 1024)) bytes" >&2
    elif [[ -z $verdict && $signal != TERM ]] && ! is_being_ended "$own/log"; then
        verdict=COMPLETED
        ((status == 0)) || verdict=FAILED
        count_oom_kills
        # Where several attempts run at once, the process that was killed may have been another's.
        if [[ $child && $oom_kills != "$oom_kills_before" ]] && ((slots == 1 || status)); then
            verdict=OUT_OF_MEMORY killed_by_kernel=yes
        fi
    fi
}

# Ends the wrapper with 0 if the bundle may go on.
leave_attempt() {
    # Slurm may have seen the same excess of memory, and must not end the next attempt for it.
    [[ $verdict != OUT_OF_MEMORY ]] || sleep 1
    # A node on which the command could not be started would fail all the attempts that wait.
    [[ $verdict && $child && -z $killed_by_kernel ]] || exit 1
    exit 0
}
