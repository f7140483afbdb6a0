# Writes uploads at home, for uploads.py. The first failure is replied, and nothing is done after it.

fail() {
    [[ $failed ]] || reply failed "$1"
    failed=yes
    return 1
}

try() {
    local error
    [[ ! $failed ]] || return
    error=$("$@" 2>&1) || fail "${error%%$'\n'*}"
}

# enter DIRECTORY: the other functions work there. Nobody else may look in, whatever the files' modes were.
enter() {
    failed='' complete=()
    [[ -d $1 ]] || { try mkdir -p -- "${1%/*}" && try mkdir -pm 700 -- "$1"; } || return
    cd -- "$1" 2>/dev/null || fail "it cannot be entered" || return
    [[ -d .partial && -d .whole ]] || try mkdir -p .partial .whole
}

# forget_partial DAYS
forget_partial() {
    [[ $failed ]] || find .partial -maxdepth 1 -type f -mtime "+$1" -delete
}

# sizes SHA256...: replies with the path and size of each whole or partial file.
sizes() {
    [[ $failed ]] || stat --printf '2\0%n\0%s\0' -- "${@/#/.whole/}" "${@/#/.partial/}" 2>/dev/null
}

# write_piece SHA256 SIZE OFFSET LENGTH: the piece is next on stdin.
write_piece() {
    local file=.partial/$1
    [[ ! $failed ]] || return
    if [[ -f .whole/$1 && $(stat -c %s ".whole/$1") == "$2" ]]; then
        file=/dev/null
    elif (($3 > 0)) && [[ ! -f $file || $(stat -c %s "$file") -lt $3 ]]; then
        # A gap would later be taken for bytes that have come.
        fail "the bytes of $1 before $3 have not come"
        return
    elif (($3 + $4 == $2)); then
        complete+=("$file")
    fi
    try put "$file" "$3" "$4"
}

# put FILE OFFSET LENGTH: what lies beyond the piece stays, since another upload of the file may be further on.
put() {
    # `try` has made a subshell, and so a small file costs one process.
    (($2)) || exec head -c "$3" 1<>"$1"
    head -c "$3" | dd of="$1" bs=1M seek="$2" oflag=seek_bytes conv=notrunc status=none
}

# keep_whole: verifies the files that are complete, and only then gives them their names.
keep_whole() {
    local sum partial good=() bad=()
    [[ $failed || $(head -c 3) == end ]] || fail "the pieces were cut short"
    [[ ! $failed ]] && ((${#complete[@]})) || return 0
    sync -- "${complete[@]}" 2>/dev/null
    while read -r sum partial; do
        if [[ $partial == ".partial/$sum" ]]; then good+=("$partial"); else bad+=("$partial"); fi
    done < <(sha256sum -- "${complete[@]}" 2>/dev/null)
    ((${#good[@]} == 0)) || { chmod a=r -- "${good[@]}" && mv -ft .whole -- "${good[@]}"; } 2>/dev/null
    ((${#bad[@]} == 0)) || rm -f -- "${bad[@]}"
    # Another upload of the same content may have kept it first.
    for partial in "${complete[@]}"; do
        [[ -f .whole/${partial#*/} ]] || fail "what came does not have the checksum ${partial#*/}; send it again"
    done
}

# place SHA256 SUFFIX PATH: with the suffix .x, the file can be run.
place() {
    local whole=.whole/$1$2
    [[ ! $failed && ! $3 -ef $whole ]] || return 0
    [[ -f .whole/$1 ]] || fail "the content of ${3#*/} has not been sent" || return
    [[ -f $whole ]] || try copy ".whole/$1" "$whole" a=rx || return
    ln -T -- "$whole" "$3" 2>/dev/null || cmp -s -- "$whole" "$3" || try copy "$whole" "$3" "a=r${2#.}"
}

# copy SOURCE DESTINATION MODE
copy() {
    local partial
    partial=$(mktemp -p .partial) && cp --reflink=auto -T -- "$1" "$partial" && sync -- "$partial" &&
        cmp -- "$1" "$partial" && chmod "$3" -- "$partial" && mv -fT -- "$partial" "$2"
}
