# Starting, following and cancelling a detached process, from any host that sees its directory. One login name is often
# many hosts, so this needs no lock, and never compares two hosts' clocks. detached.py sets the variables.
# shellcheck disable=SC2154,SC2034
#
#   RECORD          BOOT_ID PID_NAMESPACE PID START_TIME HOST BEATS. Whoever creates it is the only one that runs.
#   RECORD.end      The exit code, or "lost". The process or an observer creates it, and the first of them decides.
#   RECORD.cancel   Asks the process to stop.
#   RECORD.seen-*   What one observer on another host last saw, and for how long that has not changed.

# process_start RECORD LOG COMMAND...: runs it in RECORD's directory, unless RECORD exists. Prints what went wrong.
process_start() {
    local output
    # The substitution ends when the supervisor has made the record, and so has closed the pipe.
    output=$(cd -- "${1%/*}" 2>&1 && exec setsid -f "$BASH" -c "process_beat=$process_beat
        $(declare -f "${supervisor_functions[@]}"); process_supervise \"\$@\"" swif "./${1##*/}" "${@:2}" 2>&1 </dev/null)
    [[ $output == *started || -e $1 ]] || ! echo "${output:-$1 was not made}"
}

# is_host_fault MESSAGE: whether a start failed because the host has no process or no disk space to spare.
is_host_fault() {
    [[ $1 == *@(Resource temporarily unavailable|No space left|Disk quota exceeded)* ]]
}

supervisor_functions=(
    process_supervise process_claim process_keep process_is_ours process_end process_stop_all
    read_host read_stat find_session create_once refresh_directory open_timer
)

# process_supervise RECORD LOG COMMAND...: the one process that stays beside the command, as the leader of its session.
process_supervise() {
    local record=$1 child status='' stopped='' cancelled='' alive watch
    process_claim "$record" || return
    # The shell that started it may have been killed meanwhile.
    trap : PIPE
    echo started
    trap 'process_end "$record" lost' EXIT
    # A host that shuts down, or ends a user's processes, sends one of these.
    trap 'stopped=yes' HUP TERM
    exec >>"$2" 2>&1 || return
    # The command and its children inherit this pipe, so reading it returns as soon as the last of them has ended.
    exec {alive}<> <(:)
    exec {watch}<"/dev/fd/$alive"
    "${@:3}" {watch}<&- &
    child=$!
    exec {alive}>&- 2>/dev/null
    while read -rt 0.2 -u "$watch" _; (($? != 1)); do
        process_keep "$record" || stopped=yes
        [[ ! $stopped ]] || break
        if [[ ! $status ]] && ! kill -0 "$child"; then
            wait "$child"
            status=$?
        fi
        if [[ $status ]]; then
            # The children of a command that was killed may still be doing its work.
            ((status > 128)) || break
            [[ ! -e $record.cancel ]] || { process_stop_all && break; }
        elif [[ ! $cancelled && -e $record.cancel ]]; then
            cancelled=yes
            kill -TERM "$child"
        fi
    done
    if [[ ! $status && ! $stopped ]]; then
        wait "$child"
        status=$?
    fi
    [[ ! $stopped ]] || { process_stop_all && status=lost; }
    trap - EXIT
    process_end "$record" "$status"
}

# process_stop_all: ends the rest of the supervisor's session.
process_stop_all() {
    local round
    open_timer
    kill -TERM 0
    ! find_session "$$" || kill -TERM "${session[@]}"
    for ((round = 0; round < 200; round++)); do
        find_session "$$" || break
        ((round < 60)) || kill -KILL "${session[@]}"
        read -rt 0.05 -u "$timer"
    done
    return 0
}

# process_claim RECORD: makes the calling shell the process of that record. It must then call process_keep often.
process_claim() {
    local - pid=$BASHPID
    read_host
    read_stat "$pid"
    process_identity="$this_host $pid ${stat_fields[19]:--} ${HOSTNAME:--}" process_beats=0 process_beaten=$SECONDS
    set -o noclobber
    # On a full disk the file can be created but not written, so it is removed again.
    # shellcheck disable=SC2094
    { echo "$process_identity 0" || ! rm -f -- "$1"; } >"$1"
}

# process_keep RECORD: gives a heartbeat if one is due. Fails if the process has been declared lost, and must stop.
process_keep() {
    # SECONDS goes back if the clock is set back.
    ((SECONDS < process_beaten || SECONDS - process_beaten >= process_beat)) || return 0
    process_is_ours "$1" || return
    process_beaten=$SECONDS
    # It is written in place, so nobody finds it empty and a full disk does not stop it.
    # `declare -f` would turn the shorter 1<> into <>.
    echo "$process_identity $((++process_beats))" 3<>"$1" >&3
    return 0
}

# process_is_ours RECORD: whether the record is still there, is still this process's, and has no end.
process_is_ours() {
    local line
    refresh_directory "${1%/*}"
    { read -r line <"$1"; } 2>/dev/null && [[ $line == "$process_identity "* && ! -e $1.end ]]
}

# process_end RECORD STATUS
process_end() {
    ! process_is_ours "$1" || create_once "$1.end" "$2"
}

# process_cancel RECORD
process_cancel() {
    [[ ! -d ${1%/*} ]] || : >"$1.cancel"
}

# process_peek RECORD: writes nothing. It sets process_state to one of:
#   none       it has not started
#   running    it runs on this host
#   dead       it ran on this host, and is gone with no end
#   elsewhere  it has no end, and only its heartbeat can tell more
#   lost       it has been declared so
#   a number   its exit code
process_peek() {
    local boot='' namespace='' pid='' started='' host='' end=''
    refresh_directory "${1%/*}"
    process_state=none process_stamp=''
    [[ -e $1 ]] || return 0
    { read -r process_stamp <"$1"; } 2>/dev/null
    read -r boot namespace pid started host _ <<<"$process_stamp"
    process_state=elsewhere
    # A host may hide other users' processes.
    if [[ ! -s $1.end && -O $1 && $host == "$HOSTNAME" && $pid =~ ^[0-9]+$ && $started != - ]]; then
        read_host
        if [[ $this_host != "$boot $namespace" ]]; then
            :
        elif read_stat "$pid" && [[ ${stat_fields[19]} != "$started" ]]; then
            process_state=dead
        elif read_stat "$pid" || find_session "$pid"; then
            process_state=running
        else
            process_state=dead
        fi
    fi
    # The end is read last, since a process writes it before it goes.
    { read -rn 8 end <"$1.end"; } 2>/dev/null
    [[ ! $end =~ ^([0-9]{1,3}|lost)$ ]] || process_state=$end
}

# process_look RECORD [SECONDS]: waits that long for its end. Sets process_state to none, running, lost or its exit code.
process_look() {
    local waited=0 most=0 pause
    process_peek "$1"
    if [[ $process_state == running || $process_state == elsewhere ]] && printf -v most %.0f "${2:-0}e3" && ((most)); then
        open_timer
        while ((waited < most)) && [[ ! -s $1.end ]]; do
            printf -v pause %.3f "$((2 + waited / 40))e-3"
            read -rt "$pause" -u "$timer"
            ((waited += 2 + waited / 40))
            [[ $process_state == running ]] || refresh_directory "${1%/*}"
        done
        process_peek "$1"
    fi
    if [[ $process_state == elsewhere ]] && ! is_silent "$1" "$process_stamp" "$process_silence"; then
        process_state=running
    elif [[ $process_state == elsewhere || $process_state == dead ]]; then
        create_once "$1.end" lost 2>/dev/null
        # On a full disk the end file is empty, which still stops the process. With no file at all, it may run on.
        [[ ! -e $1.end && $process_state == elsewhere ]] && process_state=running && return
        process_peek "$1"
        [[ $process_state =~ ^[0-9]+$ ]] || process_state=lost
    fi
    return 0
}

# is_silent RECORD STAMP SECONDS: whether this host has seen the same stamp for that long, by its own steady clock.
is_silent() {
    local note now before=0 silence=0 stamp='' gap
    read_host
    note=$1.seen-$EUID-${this_host// /-}
    read -r now _ </proc/uptime
    now=${now%.*}
    { read -r before silence stamp <"$note"; } 2>/dev/null
    if [[ $stamp == "=$2" && "$before $silence" =~ ^-?[0-9]+\ [0-9]+$ ]]; then
        # A long gap counts for little: the file system may have stood still for the process as well.
        ((gap = now - before, silence += gap < ($3 + 2) / 3 ? gap : ($3 + 2) / 3))
        ((gap)) || { ((silence >= $3)); return; }
    else
        silence=0
    fi
    { echo "$now $silence =$2" 3<>"$note" >&3; } 2>/dev/null
    ((silence >= $3))
}

# lock_is_held LOCK: a process that version 0.1.0 started holds a lock in place of a record.
lock_is_held() {
    [[ -f $1 ]] || return
    flock -sn -E 75 9 9<"$1" 2>/dev/null
    (($? == 75))
}

# lock_may_be_held LOCK FILE...: whether such a process may run on another host, judging by the files that it writes.
lock_may_be_held() {
    [[ -f $1 ]] || return
    case $(stat -fc %T -- "$1") in
        ext2/ext3 | xfs | btrfs | zfs | tmpfs | overlayfs) return 1 ;;
    esac
    ! is_silent "$1" "$(stat --printf '%s.%Y,' -- "$@" 2>/dev/null)" "$lock_silence"
}

# Process ids mean the same only within one boot of one kernel, and one namespace.
read_host() {
    local boot namespace stat_fields
    [[ ! ${this_host-} ]] || return 0
    { read -r boot </proc/sys/kernel/random/boot_id; } 2>/dev/null
    # The start time of process 1 identifies a namespace without a fork, unless the host hides that process.
    read_stat 1 && namespace=t${stat_fields[19]} || namespace=$(stat -Lc %i /proc/self/ns/pid 2>/dev/null)
    this_host="${boot:-$HOSTNAME} ${namespace:--}"
}

# read_stat PID: sets stat_fields to those that follow the name in proc_pid_stat(5). Fails unless the process lives.
read_stat() {
    local line=''
    { read -rd '' line <"/proc/$1/stat"; } 2>/dev/null
    # shellcheck disable=SC2206 # They are numbers, and one letter.
    stat_fields=(${line##*) })
    [[ $line && ${stat_fields[0]} != [ZX] ]]
}

# find_session LEADER: sets `session` to the other processes in its session. Fails if there are none.
find_session() {
    local path
    session=()
    for path in /proc/[0-9]*; do
        [[ -O $path && $path != "/proc/$1" ]] && read_stat "${path#/proc/}" && [[ ${stat_fields[3]} == "$1" ]] &&
            session+=("${path#/proc/}")
    done
    ((${#session[@]}))
}

# create_once FILE LINE: fails if the file exists. That holds across hosts, on NFS too.
create_once() {
    local -
    set -o noclobber
    echo "$2" >"$1"
}

# NFS remembers for up to a minute that a name was missing, unless its directory is opened again.
refresh_directory() {
    { : <"$1"; } 2>/dev/null
}

# Reading from $timer with a time limit is a sleep that starts no process.
open_timer() {
    [[ ${timer-} ]] || exec {timer}<> <(:)
}
