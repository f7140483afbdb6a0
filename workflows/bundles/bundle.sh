# The script of a bundle: takes tickets from its queue, and runs their attempts. plan.py sets the variables.
# The wrapper and limits.sh come before it. Each attempt runs in a subshell.
# shellcheck disable=SC2154,SC2034

# Sets $takes_until, after which an attempt might not have its whole time.
find_time_left() {
    local ends=${SLURM_JOB_END_TIME-} now
    # Slurm has set that variable only since 23.02.
    if [[ -z $ends && ${SLURM_JOB_ID-} ]]; then
        ends=$(SLURM_TIME_FORMAT=%s timeout 10 squeue --noheader --format=%e --jobs="$SLURM_JOB_ID" 2>/dev/null)
    fi
    takes_until=$((length - time_limit))
    [[ $ends =~ ^[0-9]+$ ]] || return 0
    printf -v now '%(%s)T' -1
    local allowed=$((SECONDS + (time_limit ? ends - now - time_limit : (ends - now) / 2)))
    takes_until=$((allowed < takes_until ? allowed : takes_until))
}

# Sets $slots to the number of attempts that fit at once. It is more than one where Slurm gives whole nodes.
count_slots() {
    local cpus=${SLURM_CPUS_ON_NODE:-1} kibibytes fit
    slots=1
    [[ $may_share ]] || return 0
    kibibytes=$((1024 * ${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * cpus))}))
    ((kibibytes)) || { read -r _ kibibytes _ </proc/meminfo && kibibytes=$((kibibytes * 9 / 10)); }
    fit=$((cpus / cores < kibibytes / memory_limit ? cpus / cores : kibibytes / memory_limit))
    ((fit > 1)) || return 0
    slots=$fit
    export SLURM_CPUS_ON_NODE=$cores OMP_NUM_THREADS=${OMP_NUM_THREADS:-$cores}
    # Otherwise one attempt's srun would take the whole node, and the others' would wait for it.
    export SLURM_OVERLAP=1
}

# At its start a bundle always takes an attempt, or else one that is given too little time would never run any.
may_take() {
    [[ -z $stopped && ! -e $own/retired ]] && ! is_being_ended "$own/log" || return
    ((SECONDS < takes_until)) || [[ -z $took && $SECONDS -le $((ready_at + 2)) ]]
}

# note_busy [yes]: while one slot is busy the node is paid for, so the others go on looking for tickets.
note_busy() {
    ((slots == 1)) || [[ $busy == "${1-}" ]] || printf %s "${1-}" 2>/dev/null >"$own/busy.$slot"
    busy=${1-}
}

is_any_busy() {
    local file
    for file in "$own"/busy.*; do [[ ! -s $file ]] || return 0; done
    return 1
}

# nap: sleeps a little longer each time. With many slots, each need not look as often.
nap() {
    local seconds
    pause_ms=$((pause_ms < 480 + 20 * slots ? pause_ms + pause_ms / 10 : pause_ms))
    printf -v seconds %d.%03d $((pause_ms / 1000)) $((pause_ms % 1000))
    read -rt "$seconds" -u 9
}

# One process removes many tickets. Until then, other bundles pass over them by their attempts' start records.
drop_tickets() {
    ((${#spent[@]})) || return 0
    rm -f -- "${!spent[@]}" || return
    spent=()
}

# run_attempt NAME DIRECTORY: fails if the bundle must take no more.
run_attempt() {
    [[ $took ]] || { took=yes && : >"$own/took"; }
    (
        export SLURM_SUBMIT_DIR=$2
        if ((time_limit)); then
            printf -v SLURM_JOB_START_TIME '%(%s)T' -1
            export SLURM_JOB_START_TIME SLURM_JOB_END_TIME=$((SLURM_JOB_START_TIME + time_limit))
        fi
        # A directory that is gone leaves nothing to run. The server finds that out by the missing ticket.
        { [[ -f $2/.swif/run ]] && exec >>"$2/.swif/batch.log"; } 2>/dev/null || exit 13
        exec 2>&1 9>&-
        # shellcheck disable=SC1091
        . "$2/.swif/run" "$1"
    )
    # With 13, the wrapper has run nothing, most often since another bundle was first.
    case $? in 0 | 13) ;; *) return 1 ;; esac
}

# Runs attempts, the oldest first, until none comes or the time is up. Fails if one may have been left without a verdict.
run_slot() {
    local ticket ticket_name ticket_directory passed found listed_at idle_since=$SECONDS pause_ms=10 busy=''
    local -A spent=()
    trap 'stopped=yes' HUP INT QUIT TERM XCPU
    trap : USR1 USR2
    # Nothing ever comes through this pipe, so a read from it is a sleep that starts no process.
    exec 9<> <(:)
    while may_take; do
        passed=() found='' listed_at=$SECONDS
        for ticket in "$queue"/*; do
            [[ -z ${spent[$ticket]} ]] || continue
            { read -r ticket_name && IFS= read -r ticket_directory; } 2>/dev/null <"$ticket" || continue
            [[ ! -e $ticket_directory/.swif/start ]] || { passed+=("$ticket") && continue; }
            found=yes spent[$ticket]=yes
            note_busy yes
            run_attempt "$ticket_name" "$ticket_directory" || { drop_tickets; : >"$own/retired"; return 1; }
            ((${#spent[@]} < 50)) || drop_tickets || return
            # In an old listing, most tickets have been taken by others.
            { ((SECONDS - listed_at < 2)) && may_take; } || break
        done
        [[ -z $found ]] || { idle_since=$SECONDS pause_ms=10 && continue; }
        # These may be from a bundle that was killed before it removed them.
        for ticket in "${passed[@]}"; do spent[$ticket]=yes; done
        drop_tickets || return
        note_busy
        [[ ! -e $own/closed ]] || break
        ((SECONDS - idle_since <= idle_secs)) || { is_any_busy && idle_since=$SECONDS; } || break
        nap
    done
    drop_tickets
    [[ -z $stopped ]]
}

run_bundle() {
    local slot runners=() failed=''
    find_time_left
    count_slots
    find_ancestors
    find_oom_counter
    ready_at=$SECONDS
    if ((slots == 1)); then
        run_slot
        return
    fi
    # Without job control, the attempts would ignore INT and QUIT.
    set -m
    for ((slot = 0; slot < slots; slot++)); do
        { set +m && run_slot; } &
        runners+=($!)
    done
    set +m
    trap : HUP INT QUIT TERM XCPU USR1 USR2
    for slot in "${runners[@]}"; do
        while wait "$slot"; kill -0 "$slot" 2>/dev/null; do :; done
        wait "$slot" || failed=yes
    done
    [[ -z $failed ]]
}

SECONDS=0 stopped='' took=''
if ! { cd -- "$own" && set -o noclobber && : >start; } 2>/dev/null; then
    [[ ! -e $own/start ]] || exit 0
    echo "swif: $own cannot be written on $HOSTNAME, so nothing was run" >&2
    exit 13
fi
set +o noclobber
run_bundle || { : >"$own/failed"; exit 13; }
: >"$own/end"
