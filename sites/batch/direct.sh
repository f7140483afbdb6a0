# Jobs that run at once, on the login's own host, as the processes of sites/shells/detached.sh.
# shellcheck disable=SC2154

# submit NAME DIRECTORY ID SCRIPT LOG: replies with the name, any error, and whether that is the host's fault.
submit() {
    local error=''
    [[ -e $2/.swif/direct.lock ]] || error=$(SWIF_DIRECT_ID=$3 process_start "$2/.swif/direct" "$5" bash "$4")
    if is_host_fault "$error"; then reply "$1" "$error" yes; else reply "$1" "$error" ''; fi
}

# look NAME DIRECTORY: replies with running, lost or the exit code, and whether it was cancelled. Silent if never begun.
look() {
    local record=$2/.swif/direct cancelled=''
    process_look "$record"
    [[ $process_state != none || ! -e $record.lock ]] || look_at_lock "$record"
    [[ ! -e $record.cancel ]] || cancelled=yes
    [[ $process_state == none ]] || reply "$1" "$process_state" "$cancelled"
}

# look_at_lock RECORD: for a job that version 0.1.0 started. It obeys the same .cancel, and writes the same .end.
look_at_lock() {
    process_state=lost
    if lock_is_held "$1.lock" || { [[ ! -f $1.end ]] && lock_may_be_held "$1.lock"; }; then
        process_state=running
    fi
    [[ ! -f $1.end ]] || read -rn 3 process_state <"$1.end"
}

# cancel DIRECTORY
cancel() {
    process_cancel "$1/.swif/direct"
}
