# The bash that stays at the far end of an ssh channel. ssh_session.py speaks to it.

# A request is a line "MARKER SECONDS BYTES" and a script of that length. Both streams of its reply lie between markers.
serve() {
    local LC_ALL=C marker seconds bytes script timeout
    # Some sites export it, and it would end a `read`.
    unset TMOUT
    timeout=$(PATH=$PATH:/usr/bin:/bin type -P timeout) || { echo "the program timeout is missing" >&2 && return; }
    cd / || return
    while read -r marker seconds bytes; do
        script=
        ((bytes == 0)) || IFS= read -rN "$bytes" script || return
        mark "$marker"
        # The deadline is kept here, so that it holds even if the connection is lost.
        # `bash -s` would read a pipe byte by byte.
        ((bytes == 0)) || printf %s "$script" | "$timeout" -s KILL "$seconds" "$BASH" --norc -p -c ". /dev/stdin"
        mark "$marker"
    done
}

mark() {
    printf %s "$1"
    printf %s "$1" >&2
}
