# Runs one attempt on a compute node, with nothing but bash and coreutils. setup.py sets the variables.
# A bundle gives it the name on the attempt's ticket, and the functions of bundles/limits.sh.
# shellcheck disable=SC2154,SC2034

bundled=${1-}
[[ $bundled ]] || ancestors=''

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

# On a full disk a file can be made, and not written.
open_logs() {
    local log
    for log in "$stdout" "$stderr"; do
        [[ -d ${log%/*}/ ]] || mkdir -p -- "${log%/*}/" || return
        : >"$log" && { [[ ! -f $log ]] || { echo >"$log" && : >"$log"; }; } || return
    done
    link_logs
}

# shellcheck disable=SC2329 # The traps call it.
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
# shellcheck disable=SC2329 # retry_when_full calls it.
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
# shellcheck disable=SC2329 # retry_when_full calls it too.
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

# The directory of a finished job is gone, and a twin that starts late must not run in its place.
if ! { cd -- "$directory" 2>/dev/null && is_named; }; then
    [[ -z $bundled ]] || exit 13
    # Since 23.02, Slurm makes the directories of its log again, as for a job that it brings back after a crash.
    [[ -e $directory/.swif/run ]] || { rm -f -- "$directory/.swif/batch.log" && rmdir -- "$directory"{/.swif,} "${directory%/*}"; }
    give_up "$directory is gone, so nothing was run"
fi

# A purge may have taken an input while the job was queued. With its lock still free, the attempt can be submitted again.
if [[ -f .swif/inputs ]]; then
    while IFS= read -r input; do
        [[ -e $input ]] || { mark end; give_up "a staged input is gone, so nothing was run"; }
    done <.swif/inputs
fi

child='' watcher='' whole='' clean='' verdict='' signal='' signals=(HUP INT QUIT TERM USR1 USR2 XCPU)
for name in "${signals[@]}"; do
    # shellcheck disable=SC2064 # $name is meant to be expanded now.
    trap "pass_on $name" "$name"
done

write_start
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

stdout=${stdout//%j/$batch_id} stderr=${stderr//%j/$batch_id}
if [[ -z $shell ]]; then
    shell=${SHELL:-/bin/bash}
    [[ $shell != */nologin && $shell != */false ]] || shell=/bin/bash
fi
# As on a #! line, options may follow the program.
interpreter=("$shell")
[[ -x $shell ]] || read -ra interpreter <<<"$shell"

if ! type -P -- "${interpreter[0]}" >/dev/null; then
    echo "swif: the shell ${interpreter[0]} was not found, so nothing was run" >&2
    status=13
elif is_planted "$stdout" || is_planted "$stderr"; then
    echo "swif: a log is another user's symbolic link, so nothing was run" >&2
    status=13
elif ! open_logs 2>/dev/null && ! try open_logs; then
    ! is_full || exit_disk_full locked
    echo "$error" >&2
    echo "swif: the logs cannot be written, so nothing was run" >&2
    status=13
elif [[ ${scratch+set} ]] && ! enter_scratch; then
    echo "swif: there is no scratch directory to work in, so nothing was run" >&2
    status=13
else
    # Only this tells which bundle has the attempt, if the job empties its directory at once.
    mark start "${bundled:+$batch_id}"
    command=("${interpreter[@]}" .swif/command)
    # .swif/launch is a plug-in's launcher, which may change the directory, or the one that runs a check.
    [[ ! -f .swif/launch ]] || command=("$BASH" .swif/launch "${interpreter[@]}" "$directory/.swif/command")
    [[ ! -f .swif/setup ]] || command=("$BASH" .swif/setup "${command[@]}")
    count_oom_kills
    oom_kills_before=$oom_kills began=$SECONDS wrapper_id=$BASHPID
    [[ -z $bundled ]] || begin_limits
    # Job control gives the command a process group of its own, and leaves INT and QUIT to it.
    set -m
    # Both logs are opened for appending, so that they can be one file.
    "${command[@]}" </dev/null >>"$stdout" 2>>"$stderr" &
    child=$!
    set +m
    [[ -z $signal ]] || pass_on "$signal"
    coproc watch_job "$child" &>/dev/null
    watcher=$!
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
fi

# The batch system may still be signalling the job's processes one by one, and ours must finish.
trap '' "${signals[@]}"
# The job may have emptied its directory.
[[ -d $directory/.swif ]] || mkdir -- "$directory/.swif"
[[ $signal != TERM ]] || : >"$directory/.swif/terminated"
[[ ! -f $directory/.swif/outfiles ]] || retry_when_full restore_added_outputs || status=13
[[ -z ${work-} ]] || leave_scratch "$status" || status=13
list_outputs "${outputs[@]}" >.swif/manifest
[[ -z $watcher ]] || { kill -KILL "$watcher" && wait "$watcher"; } 2>/dev/null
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
