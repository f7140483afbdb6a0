# Lets the wrapper prove how its command ended, so that the batch system need not be asked.
# shellcheck disable=SC2154

# Records the node's processes and its count of out-of-memory kills, before the command starts.
note_the_node() {
    local process
    count_oom_kills
    oom_kills_before=$oom_kills
    declare -gA earlier_processes
    for process in /proc/[0-9]*; do earlier_processes[$process]=yes; done
}

# The count is the whole node's, so it covers the job's cgroup, of either version and wherever it is mounted.
count_oom_kills() {
    local counters=''
    read -rN 100000 counters 2>/dev/null </proc/vmstat
    oom_kills=
    [[ ! $counters =~ oom_kill\ ([0-9]+) ]] || oom_kills=${BASH_REMATCH[1]}
}

# ended_wholly PID: succeeds if no process is left of the command, whose id is also its process group's.
ended_wholly() {
    # Steps on other nodes may be preempted without a signal to us. An empty peak file shows that srun was used.
    [[ ${SLURM_JOB_NUM_NODES:-1} == 1 && (! -e $directory/.swif/peak || -s $directory/.swif/peak) ]] &&
        ! has_left_a_process "$1"
}

# Succeeds if neither the kernel nor Slurm has begun to end the job.
was_undisturbed() {
    local said=''
    count_oom_kills
    # Slurm writes to this log before it signals the job's processes, one by one.
    [[ ! -s $directory/.swif/batch.log ]] || read -rN 100000 said <"$directory/.swif/batch.log"
    [[ $oom_kills && $oom_kills == "$oom_kills_before" && $said != *"*** JOB "* && $said != *xceeded* ]]
}

# has_left_a_process GROUP: a process that left the group still has the job's variables. Zombies do not count.
has_left_a_process() {
    local process line facts variables
    for process in /proc/[0-9]*; do
        [[ -z ${earlier_processes[$process]} && -O $process ]] || continue
        line='' variables=''
        read -r line 2>/dev/null <"$process/stat"
        # shellcheck disable=SC2206 # The state, the parent and the group, which are one letter and numbers.
        facts=(${line##*) })
        [[ $line && ${facts[0]} != [ZX] ]] || continue
        [[ ${facts[2]} != "$1" ]] || return 0
        # Reading variables is slow, so read only those of orphans, which an older process has adopted.
        [[ ${earlier_processes[/proc/${facts[1]}]} || ! -d /proc/${facts[1]} ]] || continue
        read -rN 1000000 variables 2>/dev/null <"$process/environ"
        [[ "$variables." != *SWIF_JOB_ATTEMPT_ID="$SWIF_JOB_ATTEMPT_ID"[!0-9]* ]] || return 0
    done
    return 1
}
