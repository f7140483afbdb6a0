# Whether a command that exited with 0 is certain to be a success, so that the batch system need not be asked.
# shellcheck disable=SC2154

# Before the command starts.
note_the_node() {
    local process
    count_oom_kills
    oom_kills_before=$oom_kills
    declare -gA earlier_processes
    for process in /proc/[0-9]*; do earlier_processes[$process]=yes; done
}

# The kernel's count for the whole node includes those in the job's cgroup, of either version and wherever it is mounted.
count_oom_kills() {
    local counters=''
    read -rN 100000 counters 2>/dev/null </proc/vmstat
    oom_kills=
    [[ ! $counters =~ oom_kill\ ([0-9]+) ]] || oom_kills=${BASH_REMATCH[1]}
}

# ended_cleanly PID: the command's, which was also its process group.
ended_cleanly() {
    local said=''
    count_oom_kills
    [[ $oom_kills && $oom_kills == "$oom_kills_before" ]] || return
    # Steps may run on other nodes, and Slurm may preempt them without a signal to us. An empty peak tells of srun.
    [[ ${SLURM_JOB_NUM_NODES:-1} == 1 && (! -e $directory/.swif/peak || -s $directory/.swif/peak) ]] || return
    # Slurm writes there before it signals the job's processes, one by one.
    [[ ! -s $directory/.swif/batch.log ]] || read -rN 100000 said <"$directory/.swif/batch.log"
    [[ $said != *"*** JOB "* && $said != *xceeded* ]] && ! kill -0 -- "-$1" 2>/dev/null && ! has_detached_process
}

# One that has left the process group still has the job's variables.
has_detached_process() {
    local process variables
    for process in /proc/[0-9]*; do
        [[ -z ${earlier_processes[$process]} && -O $process ]] || continue
        variables=
        read -rN 1000000 variables 2>/dev/null <"$process/environ"
        [[ "$variables." != *SWIF_JOB_ATTEMPT_ID="$SWIF_JOB_ATTEMPT_ID"[!0-9]* ]] || return 0
    done
    return 1
}
