# Lets the wrapper prove how its command ended, so that the batch system need not be asked.
# shellcheck disable=SC2154

# The node's count covers the job's cgroup, of either version and wherever it is mounted. A bundle has a closer one.
count_oom_kills() {
    local counters='' file=/proc/vmstat
    [[ -z $bundled ]] || file=$oom_counter
    oom_kills=
    [[ $file ]] || return 0
    read -rN 100000 counters 2>/dev/null <"$file"
    [[ ! $counters =~ oom_kill\ ([0-9]+) ]] || oom_kills=${BASH_REMATCH[1]}
}

# ended_wholly PID: succeeds if no process is left of the command, whose id is also its process group's.
ended_wholly() {
    # Steps on other nodes may be preempted without a signal to us. An empty peak file shows that srun was used.
    [[ ${SLURM_JOB_NUM_NODES:-1} == 1 && (! -e $directory/.swif/peak || -s $directory/.swif/peak) ]] &&
        ! find_leftovers "$1"
}

# Succeeds if neither the kernel nor Slurm has begun to end the job.
was_undisturbed() {
    count_oom_kills
    [[ $oom_kills && $oom_kills == "$oom_kills_before" ]] && ! is_being_ended "$directory/.swif/batch.log"
}

# is_being_ended LOG: Slurm writes to the job's log before it signals the processes, one by one.
is_being_ended() {
    local said=''
    [[ ! -s $1 ]] || read -rN 100000 said <"$1"
    [[ $said == *"*** JOB "* || $said == *xceeded* ]]
}

# read_process PID: sets $facts to its state, its parent and its group, which follow a name that may hold anything.
read_process() {
    local line=''
    read -rN 100 line 2>/dev/null <"/proc/$1/stat"
    # shellcheck disable=SC2206 # They are one letter and numbers.
    facts=(${line##*) })
    [[ $line ]]
}

# Sets $ancestors to the processes that could adopt one of the command's.
find_ancestors() {
    local facts process=$$
    ancestors=" $process "
    while ((process > 1)) && read_process "$process"; do
        process=${facts[1]}
        ancestors+="$process "
    done
}

# find_leftovers GROUP: succeeds if processes are left of the command, and lists them in $leftovers. Zombies do not count.
find_leftovers() {
    local process facts variables last=0 candidates=()
    leftovers=()
    read -r last 2>/dev/null </proc/sys/kernel/ns_last_pid
    # The ids of a brief command's processes follow its own, so there is no need to look at all of a large node's.
    if ((SECONDS - began < 3 && last >= $1 && last - $1 < 300)) && ! kill -0 -- "-$1" 2>/dev/null; then
        for ((process = $1 + 1; process <= last; process++)); do
            [[ ! -O /proc/$process || $process == "$watcher" ]] || candidates+=("$process")
        done
    else
        for process in /proc/[0-9]*; do [[ ! -O $process ]] || candidates+=("${process#/proc/}"); done
    fi
    for process in "${candidates[@]}"; do
        { read_process "$process" && [[ ${facts[0]} != [ZX] ]]; } || continue
        if [[ ${facts[2]} != "$1" ]]; then
            # One that left the group still has the job's variables. Reading them is slow, so only orphans' are read.
            [[ $ancestors ]] || find_ancestors
            [[ $ancestors == *" ${facts[1]} "* || ! -O /proc/${facts[1]} ]] || continue
            variables=''
            read -rN 1000000 variables 2>/dev/null <"/proc/$process/environ"
            [[ "$variables." == *SWIF_JOB_ATTEMPT_ID="$SWIF_JOB_ATTEMPT_ID"[!0-9]* ]] || continue
        fi
        leftovers+=("$process")
    done
    ((${#leftovers[@]}))
}
