# The functions that the loops call in a login's directory of bundles. files.py builds the calls.

# put_tickets QUEUE [FILE NAME DIRECTORY]...: a ticket that cannot be written is missed later, and its attempt sent again.
put_tickets() {
    local queue=$1
    shift
    for (( ; $#; )); do
        put_ticket "$queue/$1" "$2" "$3" || { mkdir -p -- "$queue" && put_ticket "$queue/$1" "$2" "$3"; }
        shift 3
    done 2>/dev/null
}

put_ticket() {
    printf '%s\n%s\n' "$2" "$3" >"$1"
}

# list_files TOP: replies with the paths below it of all tickets, and of the bundles' records.
list_files() {
    local files
    shopt -s nullglob
    files=("$1"/queue-*/* "$1"/bundle-*/*)
    reply "${files[@]#"$1"/}"
}

# write_bundle NAME DIRECTORY SCRIPT: replies only with an error.
write_bundle() {
    local error
    error=$({ mkdir -p -- "$2" && printf %s "$3" >"$2/run" && : >>"$2/log"; } 2>&1) || reply "$1" "$error"
}

# seal_bundle NAME DIRECTORY: takes the bundle's lock, and replies if the bundle had not.
seal_bundle() {
    local -
    set -o noclobber
    ! : 2>/dev/null >"$2/start" || reply "$1"
}

# close_bundle DIRECTORY
close_bundle() {
    : 2>/dev/null >"$1/closed"
}

# share_log BUNDLE_DIRECTORY ATTEMPT_DIRECTORY: gives an attempt the batch system's messages on its bundle.
share_log() {
    local log=$2/.swif/batch.log
    [[ ! -s $1/log || -e $log.shared ]] || { tail -c 4000 -- "$1/log" >>"$log" && : >"$log.shared"; } 2>/dev/null
}

# find_trace ATTEMPT DIRECTORY MARKER: replies if the attempt has left no sign of a start, and its directory is gone.
find_trace() {
    if [[ -e $2/.swif/start || -e $2/.swif/end ]]; then
        # Its bundle may have been killed before it left the marker.
        mkdir -p -- "${3%/*}" && : >>"$3"
    elif [[ ! -e $3 && ! -s $2/.swif/name ]]; then
        reply "$1"
    fi
}

# remove_bundle DIRECTORY
remove_bundle() {
    [[ -L ${1%/*} ]] || rm -rf --one-file-system -- "$1"
}

# remove_empty TOP: removes the queues that have no ticket, and then TOP, if nothing else is in it.
remove_empty() {
    shopt -s nullglob
    rmdir -- "$1"/queue-* "$1" 2>/dev/null
}
