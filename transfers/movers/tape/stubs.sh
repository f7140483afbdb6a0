# Reads the stub files under $STUBS without starting a process for each. A NAME is the part of a path after /mss.

LONGEST_STUB=16384
NO_SUCH_FILE="No such file or directory"

# resolve NAME...: fills `resolved` with each NAME after its links are followed, or with "" if it leads out of $STUBS.
resolve() {
    local real path
    resolved=()
    [[ -d $STUBS && -x $STUBS ]] || return
    mapfile -td '' real < <(realpath -zm -- "$STUBS" "${@/#/"$STUBS"}")
    ((${#real[@]} == $# + 1)) || return
    for path in "${real[@]:1}"; do
        case $path in
            "${real[0]}") resolved+=(/) ;;
            "${real[0]}"/*) resolved+=("${path#"${real[0]}"}") ;;
            *) resolved+=("") ;;
        esac
    done
}

# read_stub RESOLVED_NAME: sets size, md5, volume, position and identity, or sets `error` and fails.
read_stub() {
    local path=$STUBS$1 text=
    error='' size='' md5='' volume='' position='' identity=''
    if [[ ! $1 ]]; then
        error="A symbolic link leads out of the tape library"
    elif [[ -d $path ]]; then
        error="Is a directory"
    elif [[ ! -e $path ]]; then
        while [[ ! -e $path && ! -L $path && $path ]]; do path=${path%/*}; done
        error=$NO_SUCH_FILE
        [[ -x $path ]] || error="Permission denied"
        [[ -d $path ]] || error="Not a directory"
    elif [[ ! -r $path ]]; then
        error="Permission denied"
    # `read` succeeds only if it stops short of the end: at a NUL, or at the limit.
    elif [[ ! -f $path ]] || IFS= read -rd '' -n "$LONGEST_STUB" text <"$path"; then
        error="Not a tape stub"
    else
        parse_stub "$text"
    fi
    [[ ! $error ]]
}

parse_stub() {
    local - IFS=$'\r\n' line lines key words value index='' crc=''
    set -f
    # shellcheck disable=SC2206 # Splitting is many times faster than a pattern.
    lines=(${1#$'\xef\xbb\xbf'})
    IFS=$' \t'
    for line in "${lines[@]}"; do
        # shellcheck disable=SC2206
        key=(${line%%=*}) words=(${line#*=})
        value=${words[*]}
        case ${key[*]} in
            size) size=$value ;;
            md5) md5=${value,,} ;;
            volser) volume=$value ;;
            filePosition) position=$value ;;
            bitfileIndex) index=$value ;;
            crc32) crc=$value ;;
        esac
    done
    if [[ $size != +([0-9]) ]] || ((${#size} > 18)); then
        error="Not a tape stub: it has no valid size"
    elif [[ ! $volume ]] || ((${#volume} > 100)); then
        error="Not a tape stub: it has no valid volser"
    elif [[ $position != *([0-9]) ]] || ((${#position} > 18)); then
        error="Not a tape stub: it has no valid filePosition"
    elif [[ $md5 != *([0-9a-f]) ]] || ((${#md5} > 32)); then
        error="Not a tape stub: it has no valid md5"
    else
        size=$((10#$size)) position=$((10#${position:-0})) identity="$index $crc"
        # Written as a number, a checksum loses its leading zeros.
        while [[ $md5 ]] && ((${#md5} < 32)); do md5=0$md5; done
    fi
}

in_cache() {
    [[ $CACHE && $1 && -f $CACHE$1 && -r $CACHE$1 ]]
}

# examine NAME...: replies for each with an error, or with what its stub says and the size of its copy in the cache.
examine() {
    local name length path cached=()
    local -A lengths=()
    resolve "$@" || { reply unmounted; return; }
    for name in "${resolved[@]}"; do
        ! in_cache "$name" || cached+=("$CACHE$name")
    done
    if ((${#cached[@]})); then
        while IFS= read -rd '' length && IFS= read -rd '' path; do
            lengths[$path]=$length
        done < <(stat -L --printf '%s\0%n\0' -- "${cached[@]}")
    fi
    for name in "${resolved[@]}"; do
        read_stub "$name"
        reply "$error" "$size" "$md5" "$volume" "$position" "$identity" "${lengths[${CACHE:-/}$name]-}"
    done
}
