# Looks at, reads and writes a WDL run's files as their owner, for site_files.py.
# STAMP is from transfers/sources/sources.sh.

# look PATH...: replies with each one's kind, size and stamp, or with what is wrong.
look() {
    local path files=() error
    for path; do
        if [[ -d $path ]]; then
            reply directory "$path"
        elif [[ -f $path && -r $path ]]; then
            files+=("$path")
        else
            why_not "$path"
            reply error "$path" "$error"
        fi
    done
    ((${#files[@]} == 0)) || stat -L --printf "3\\0file\\0%n\\0$STAMP\\0" -- "${files[@]}"
}

# why_not PATH: sets `error` to why it is no file that can be read.
why_not() {
    local above=$1
    while [[ $above && ! -e $above ]]; do above=${above%/*}; done
    if [[ $above != "$1" ]]; then
        error="No such file or directory"
        [[ ! -d $above || -x $above ]] || error="Permission denied"
    elif [[ -d $1 ]]; then
        error="Is a directory"
    elif [[ -f $1 ]]; then
        error="Permission denied"
    else
        error="Not a regular file"
    fi
}

# Once the reply is long, the remaining questions are left to be asked again.
can_reply() {
    ((${replied:=0} < 20000000))
}

# read_text NUMBER PATH BYTES
read_text() {
    local text='' error
    can_reply || return 0
    if [[ -f $2 && -r $2 ]]; then
        IFS= read -rN "$3" text <"$2"
        reply text "$1" "${#text}" "$text"
        replied=$((replied + ${#text}))
    else
        why_not "$2"
        reply failed "$1" "$error"
    fi
}

# tree NUMBER DIRECTORY MOST: replies with the type, size, time and relative path of all that is in it.
tree() {
    local entries error
    can_reply || return 0
    if [[ ! -d $2 ]]; then
        why_not "$2"
        [[ ! -e $2 ]] || error="Not a directory"
        reply failed "$1" "$error"
        return
    fi
    mapfile -td '' entries < <(
        { find -L "$2/" -mindepth 1 -printf '%y %s %T@ %P\0' 2>/dev/null || printf 'failed\0'; } | head -zn "$3"
    )
    if ((${#entries[@]})) && [[ ${entries[-1]} == failed ]]; then
        reply failed "$1" "$(find -L "$2/" 2>&1 >/dev/null | head -n 1)"
    else
        reply entries "$1" "${entries[@]}"
        replied=$((replied + 200 * ${#entries[@]}))
    fi
}

# glob NUMBER MOST DIRECTORY LOCALE PATTERN...: replies with the files that match, in the order of that locale.
glob() {
    local number=$1 most=$2 IFS='' pattern file names=()
    can_reply || return 0
    shopt -s nullglob
    if cd -- "$3" 2>/dev/null; then
        { local LC_ALL=${4:-C}; } 2>/dev/null
        for pattern in "${@:5}"; do
            # With an empty IFS this expands the pattern and does nothing else.
            for file in $pattern; do
                [[ ! -f $file ]] || names+=("$file")
            done
        done
        cd /
    fi
    reply names "$number" "${names[@]:0:most}"
    replied=$((replied + 200 * ${#names[@]}))
}

# write PATH TEXT: the path is a digest of the text, so a file that exists is already right.
write() {
    local error
    [[ -f $1 ]] || error=$(
        exec 2>&1
        mkdir -p -- "${1%/*}" && printf %s "$2" >"$1.$BASHPID.part" && mv -fT -- "$1.$BASHPID.part" "$1"
    ) || reply "$error"
}

# make_directories DIRECTORY...
make_directories() {
    local error
    error=$(mkdir -p -- "$@" 2>&1) || reply "$error"
}

# home_directory CANDIDATE: replies with the candidate if it is the user's own, and otherwise with $HOME.
home_directory() {
    if [[ $1 == /* && -d $1 && -O $1 ]]; then reply "$1"; else reply "$HOME"; fi
}

# check_writable DIRECTORY: replies with why it cannot be made or written. A frozen disk gives no reply.
check_writable() {
    local error
    read -rt 5 error < <(
        exec 2>/dev/null </dev/null
        above=$1
        until [[ -e ${above:-/} || -L $above ]]; do above=${above%/*}; done
        if [[ ! -d ${above:=/} ]]; then
            echo "$above is not a directory"
        elif [[ ! -w $above || ! -x $above ]]; then
            echo "$above cannot be written"
        fi
    )
    [[ ! $error ]] || reply "$error"
}

# checksum KEY PATH STAMP: the sum is empty if the file cannot be read, or no longer has that stamp.
checksum() {
    local sum
    sum=$(sha256sum 2>/dev/null <"$2") && [[ $(stat -Lc "$STAMP" -- "$2") == "$3" ]] || sum=
    reply sum "$1" "${sum:0:64}" end
}

# checksums PATH...: for small files, many to a process. Their stamps follow.
checksums() {
    reply sums "$(sha256sum -z -- "$@" 2>/dev/null | base64 -w 0)"
    stat -L --printf "3\\0file\\0%n\\0$STAMP\\0" -- "$@" 2>/dev/null
}
