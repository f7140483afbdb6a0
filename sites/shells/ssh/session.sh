# The bash that stays at the far end of an ssh channel. session.py speaks to it.

# A request is a line "MARKER SECONDS BYTES DATA", a script of BYTES, and as many bytes as DATA for its stdin.
# Both streams of its reply lie between markers.
serve() {
    local LC_ALL=C marker seconds bytes data script timeout
    # Some sites export it, and it would end a `read`.
    unset TMOUT
    timeout=$(PATH=$PATH:/usr/bin:/bin type -P timeout) || { echo "the program timeout is missing" >&2 && return; }
    cd / || return
    while read -r marker seconds bytes data; do
        script=
        ((bytes == 0)) || IFS= read -rN "$bytes" script || return
        mark "$marker"
        # The deadline is enforced here, so that it applies even if the connection is lost.
        # `bash -s` would read a pipe byte by byte.
        if ((data)); then
            # What the script leaves unread must not be taken for the next request.
            head -c "$data" | {
                "$timeout" -s KILL "$seconds" "$BASH" --norc -p -c ". /dev/fd/3" 3< <(printf %s "$script")
                cat >/dev/null
            }
        elif ((bytes)); then
            printf %s "$script" | "$timeout" -s KILL "$seconds" "$BASH" --norc -p -c ". /dev/stdin"
        fi
        mark "$marker"
    done
}

mark() {
    printf %s "$1"
    printf %s "$1" >&2
}
