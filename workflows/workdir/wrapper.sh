# Runs one attempt on a compute node, with nothing but bash and coreutils. setup.py sets the variables.
# It only defines functions, so that a bundle need read it only once. `run_wrapper` is at the end.
# shellcheck disable=SC2154,SC2034

# Exit code 13 means that the wrapper failed, not the job.
give_up() {
    echo "swif: $1" >&2
    exit 13
}

# Nothing has run, so free the lock. That and the exit code get the attempt submitted again.
exit_disk_full() {
    echo "swif: the disk is full, so nothing was run" >&2
    [[ $1 != locked ]] || rm -f -- "$directory/.swif/start"
    mark end
    exit 75
}

# try COMMAND...: leaves the command's messages in $error, in the C locale for is_full.
try() {
    error=$(export LC_ALL=C && "$@" 2>&1)
}

is_full() {
    [[ $error == *"No space left on device"* || $error == *"Disk quota exceeded"* ]]
}

# retry_when_full COMMAND...: waits up to a day for disk space, so that the job's finished work is not lost.
retry_when_full() {
    local pause=1 end=$((SECONDS + 86400))
    until try "$@"; do
        if ! is_full || [[ $signal || -e $directory/.swif/stop ]] || ((SECONDS > end)); then
            echo "$error" >&2
            return 1
        fi
        ((pause > 1)) || echo "swif: the job has ended, and waits for room in $directory" >&2
        sleep $((pause = pause < 30 ? pause + 1 : pause))
    done
}

# Only the batch job that creates this file runs the command. Returns 2 if it was created but not written.
write_start() {
    local -
    set -o noclobber
    {
        printf 'batch_id=%s\nhost=%s\ntime=%(%s)T\nheartbeat=%s\ngranted=%s\n' "$batch_id" \
            "${SLURMD_NODENAME:-$HOSTNAME}" -1 "$heartbeat_secs" \
            "$SLURM_MEM_PER_NODE,$SLURM_MEM_PER_CPU,$SLURM_CPUS_ON_NODE,$SLURM_JOB_START_TIME,$SLURM_JOB_END_TIME" ||
            return 2
    } >.swif/start
}

open_logs() {
    local log tried=''
    for log in "$stdout" "$stderr"; do
        [[ -d ${log%/*}/ ]] || mkdir -p -- "${log%/*}/" || return
        # On a full disk a file can be made, and not written.
        if [[ ${log%/*} != "$tried" && (-f $log || ! -e $log) ]]; then
            echo >"$log" && tried=${log%/*} || return
        fi
        : >"$log" || return
    done
    ((${#log_links[@]} == 0)) || link_logs
}

pass_on() {
    signal=$1
    [[ -z $child ]] || kill -s "$1" -- "-$child" 2>/dev/null
}

# Links a relative sbatch -o or -e to the log, which must itself outlive the directory.
link_logs() {
    local index link
    for ((index = 0; index < ${#log_links[@]}; index += 2)); do
        link=./${log_links[index + 1]//%j/$batch_id}
        mkdir -p -- "${link%/*}" && ln -sfT -- "${log_links[index]//%j/$batch_id}" "$link" || return
    done
}

# A job that tidies its directory may have removed __swif_outfiles__, or its first lines.
restore_added_outputs() {
    local list=$directory/__swif_outfiles__ whole=$directory/.swif/outfiles.part
    : >>"$list" && sort -u -- "$directory/.swif/outfiles" "$list" >"$whole" && mv -f -- "$whole" "$list" && return
    rm -f -- "$whole"
    [[ -f $list && $(<"$list") == "$(<"$directory/.swif/outfiles")" ]]
}

# mark start|end [TEXT]: leaves a marker for the polling loop. A purge may have removed its mostly empty directory.
mark() {
    printf %s "${2-}" 2>/dev/null >"$news.$1" || { mkdir -p -- "${news%/*}" && : >>"$news.$1"; }
}

# The record counts only if it is complete, so it needs no renaming.
write_end() {
    {
        printf 'batch_id=%s\nexit_code=%s\ntime=%(%s)T\nwhole=%s\nclean=%s\ntimes=' "$batch_id" "$status" -1 "$whole" "$clean"
        times
        [[ -z $verdict ]] || echo "verdict=$verdict"
    } >"$directory/.swif/end"
}

is_named() {
    read -r owner 2>/dev/null <.swif/name && [[ $owner == "$batch_name" && $owner == "${bundled:-$owner}" ]]
}

# Ends the wrapper unless it is the one to run this attempt.
take_attempt() {
    local input name
    # The directory of a finished job is gone, and a twin that starts late must not run in its place.
    if ! { cd -- "$directory" 2>/dev/null && is_named; }; then
        [[ -z $bundled ]] || exit 13
        # Since 23.02, Slurm makes the directories of its log again, as for a job that it brings back after a crash.
        if [[ ! -e $directory/.swif/run ]]; then
            rm -f -- "$directory/.swif/batch.log" && rmdir -- "$directory"{/.swif,} "${directory%/*}" 2>/dev/null
        fi
        give_up "$directory is gone, so nothing was run"
    fi
    # A purge may have taken an input while the job was queued. With its lock still free, it can be submitted again.
    if [[ -f .swif/inputs ]]; then
        while IFS= read -r input; do
            [[ -e $input ]] || { mark end; give_up "a staged input is gone, so nothing was run"; }
        done <.swif/inputs
    fi
    for name in "${signals[@]}"; do
        # shellcheck disable=SC2064 # $name is meant to be expanded now.
        trap "pass_on $name" "$name"
    done
    write_start 2>/dev/null
    case $? in
        # Clean-up removes the name first, so the lock cannot have been free because it was just removed.
        0) is_named || { rm -f .swif/start; give_up "$directory is gone, so nothing was run"; } ;;
        2) exit_disk_full locked ;;
        *)
            [[ ! -e .swif/start || -z $bundled ]] || exit 13
            [[ ! -e .swif/start ]] || give_up "another batch job has taken this attempt, so nothing was run"
            try touch .swif/alive || ! is_full || exit_disk_full
            give_up "$directory cannot be written on $HOSTNAME, so nothing was run"
            ;;
    esac
}

# Finds the shell, opens the logs and enters the scratch directory. Fails with a message if the command cannot run.
get_ready() {
    stdout=${stdout//%j/$batch_id} stderr=${stderr//%j/$batch_id}
    if [[ -z $shell ]]; then
        shell=${SHELL:-/bin/bash}
        [[ $shell != */nologin && $shell != */false ]] || shell=/bin/bash
    fi
    # As on a #! line, options may follow the program.
    interpreter=("$shell")
    [[ -x $shell ]] || read -ra interpreter <<<"$shell"
    if ! type -P -- "${interpreter[0]}" >/dev/null; then
        echo "swif: the shell ${interpreter[0]} was not found, so nothing was run"
    elif is_planted "$stdout" || is_planted "$stderr"; then
        echo "swif: a log is another user's symbolic link, so nothing was run"
    elif ! open_logs 2>/dev/null && ! try open_logs; then
        ! is_full || exit_disk_full locked
        printf '%s\n' "$error" "swif: the logs cannot be written, so nothing was run"
    elif [[ ${scratch+set} ]] && ! enter_scratch; then
        echo "swif: there is no scratch directory to work in, so nothing was run"
    else
        return 0
    fi >&2
    return 1
}

# Starts the command, and its watcher too unless it ends within a tenth of a second.
start_command() {
    local command=("${interpreter[@]}" .swif/command)
    # .swif/launch is a plug-in's launcher, which may change the directory, or the one that runs a check.
    [[ ! -f .swif/launch ]] || command=("$BASH" .swif/launch "${interpreter[@]}" "$directory/.swif/command")
    [[ ! -f .swif/setup ]] || command=("$BASH" .swif/setup "${command[@]}")
    # Job control gives the command a process group of its own, and leaves INT and QUIT to it.
    set -m
    # The command inherits a pipe. Both logs are opened for appending, so that they can be one file.
    coproc { exec "${command[@]}" 59>&1 </dev/null >>"$stdout" 2>>"$stderr"; }
    child=$!
    set +m
    [[ -z $signal ]] || pass_on "$signal"
    # The pipe closes when the command ends. If it has only closed the pipe, it still has a command line.
    { read -rt 0.1 -u "${COPROC[0]:-closed}"; (($? > 128)) || read -rd '' _ <"/proc/$child/cmdline"; } 2>/dev/null || return 0
    exec {to_watcher}> >(watch_job "$child" &>/dev/null)
    watcher=$!
}

# Sets $status, and $whole if no process of the command is left.
await_command() {
    # A signal interrupts wait. The second one returns the status that bash has kept.
    while wait "$child" 2>/dev/null; kill -0 "$child" 2>/dev/null; do :; done
    wait "$child" 2>/dev/null
    status=$?
    # bash loses the status of a child that ends just as a signal interrupts the wait.
    ((status >= 0)) || status=$((128 + $(kill -l "${signal:-TERM}")))
    # Something that ends all of a node's processes, one by one, may have reached the command before us.
    ((status != 143)) || [[ $signal ]] || sleep 0.5
    # After a signal, the command's children may take a moment longer.
    [[ -z $signal ]] || ended_wholly "$child" || sleep 0.3
    if [[ $bundled ]]; then kill_leftovers "$child"; else ended_wholly "$child"; fi && whole=yes
}

# Lists the outputs, and stops the watcher.
wrap_up() {
    # The batch system may still be signalling the job's processes one by one, and ours must finish.
    trap '' "${signals[@]}"
    # The job may have emptied its directory.
    [[ -d $directory/.swif ]] || mkdir -- "$directory/.swif"
    [[ $signal != TERM ]] || : >"$directory/.swif/terminated"
    [[ ! -f $directory/.swif/outfiles ]] || retry_when_full restore_added_outputs || status=13
    [[ -z ${work-} ]] || leave_scratch "$status" || status=13
    list_outputs "${outputs[@]}" >.swif/manifest
    [[ -z $watcher ]] || { kill -KILL "$watcher" && wait "$watcher"; } 2>/dev/null
}

# run_wrapper [NAME]: a bundle gives the name on the attempt's ticket, and has the functions of bundles/limits.sh.
run_wrapper() {
    bundled=${1-} child='' watcher='' whole='' clean='' verdict='' signal='' status=13
    signals=(HUP INT QUIT TERM USR1 USR2 XCPU)
    [[ $bundled ]] || ancestors=''
    take_attempt
    if get_ready; then
        # Only this marker tells which bundle has the attempt, if the job empties its directory at once.
        mark start "${bundled:+$batch_id}"
        count_oom_kills
        oom_kills_before=$oom_kills began=$SECONDS wrapper_id=$BASHPID
        [[ -z $bundled ]] || begin_limits
        start_command
        await_command
    fi
    wrap_up
    if [[ $bundled ]]; then
        decide_verdict
        # No batch system knows how the attempt ended, so the record is all there is.
        write_end 2>/dev/null || retry_when_full write_end || verdict=''
        mark end
        leave_attempt
    fi
    [[ $status != 0 || $signal || -z $whole ]] || ! was_undisturbed || clean=yes
    write_end
    mark end
    exit "$status"
}
