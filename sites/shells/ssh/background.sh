# Background scripts, each with a temporary directory. background.py builds the calls.

# begin SECONDS SCRIPT: replies as `collect` does, after a short wait for the script's end.
begin() {
    local directory
    directory=$(mktemp -dt swif.XXXXXXXXXX) && printf %s "$2" >"$directory/script" || return
    read -rt 0.2 _ < <(
        exec setsid "$BASH" --norc -p -c "$(declare -f work); work \"\$@\"" swif "$directory" "$1" </dev/null 2>/dev/null
    )
    collect "$directory"
}

# work DIRECTORY SECONDS
work() {
    timeout -s KILL "$2" "$BASH" --norc -p "$1/script" >"$1/out" 2>"$1/err"
    : >"$1/ended"
    exec >/dev/null
    local ended=$SECONDS
    # The caller may never collect the output, so it is removed after 5 minutes.
    while ((SECONDS < ended + 300)); do
        [[ -d $1 ]] || return 0
        sleep 1
    done
    rm -rf -- "$1"
}

# collect DIRECTORY: replies with the directory while its script runs, and then with the script's output, in base64.
collect() {
    if [[ -e $1/ended ]]; then
        reply ended "$(base64 <"$1/out")" "$(base64 <"$1/err")"
        rm -rf -- "$1"
    elif [[ -d $1 ]]; then
        reply running "$1" ""
    fi
}

# begin_conversation SECONDS SCRIPT: replies with its directory. Its stdin ends after that long a silence, or at a line ^D.
begin_conversation() {
    local directory
    directory=$(mktemp -dt swif.XXXXXXXXXX) && printf %s "$2" >"$directory/script" || return
    mkfifo -- "$directory/in" && : >"$directory/out" || return
    # What is written to a fifo is lost unless someone has it open.
    setsid -f "$BASH" --norc -p -c "$(declare -f listen); listen \"\$@\"" swif "$directory" "$1" \
        <>"$directory/in" >/dev/null 2>&1 && reply "$directory"
}

# listen DIRECTORY SECONDS
listen() {
    local line
    while IFS= read -rt "$2" line && [[ $line != $'\4' ]]; do printf '%s\n' "$line"; done | {
        "$BASH" --norc -p "$1/script" >>"$1/out" 2>&1
        : >"$1/ended"
    }
    rm -rf -- "$1"
}

# converse DIRECTORY LINES BYTES_READ: replies with whether the script has ended, and with its new output, in base64.
converse() {
    local ended=
    [[ -d $1 && ! -e $1/ended ]] && printf %s "$2" 1<>"$1/in" || ended=yes
    reply "$ended" "$(tail -c "+$(($3 + 1))" -- "$1/out" | base64)"
}
