# The shell's side of a site's test. __init__.py builds the calls and reads the replies.

introduce() {
    reply "${USER:-uid $UID}" "$HOSTNAME" "${BASH_VERSINFO[0]}" "${BASH_VERSINFO[1]}"
}

# missing PROGRAM...: replies with the PATH, and those that are not on it.
missing() {
    local program absent=()
    for program; do
        type -P -- "$program" >/dev/null || absent+=("$program")
    done
    reply "$PATH" "${absent[@]}"
}

# first_new DIRECTORY: replies with the outermost directory that making this one would make.
first_new() {
    local path=$1
    while [[ ${path%/*} && ! -e ${path%/*} ]]; do path=${path%/*}; done
    reply "$path"
}

# write_script DIRECTORY TEXT: replies with what went wrong, if anything did.
write_script() {
    local error
    error=$({ mkdir -p -- "$1/.swif" && printf '%s\n' "$2" >"$1/run"; } 2>&1) || reply "${error:-$1 cannot be written}"
}

# enter DIRECTORY: replies with the error if it cannot be entered.
enter() {
    local error
    error=$(cd -- "$1" 2>&1) || reply "$1: ${error##*: }"
}

end_of_log() {
    reply "$(tail -c 1000 -- "$1/log" 2>/dev/null | tr -d '\0')"
}

# remove DIRECTORY FIRST_NEW: also removes its empty parents, up to FIRST_NEW.
remove() {
    local path=$1
    rm -rf --one-file-system -- "$path"
    while [[ $path == "$2"/* ]]; do
        path=${path%/*}
        [[ ! -e $path ]] || rmdir -- "$path" || break
    done
}
