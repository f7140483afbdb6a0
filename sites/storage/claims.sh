# Claiming a user's directories. claims.py builds the calls and reads the replies.

# claim WHO SHARED DIRECTORY [INNER]...
# Creates and checks each component of DIRECTORY below SHARED, or replies with why it cannot be used.
# If DIRECTORY already exists and is open to others, only the INNER directories in it are closed.
# WHO is the server's "owner", any other "user", or "private" for a user in a place that they chose themselves.
claim() {
    local who=$1 path=${2%/} directory=$3 parts part mode
    find_shared "${path:-/}" || return 0
    IFS=/ read -ra parts <<<"${directory#"$path"}"
    for part in "${parts[@]:1}"; do
        claim_one "$path/$part" || return 0
        path+=/$part
    done
    (($# > 3)) && mode=$(stat -Lc %a -- "$directory") && ((8#$mode & 8#077)) || return 0
    for part in "${@:4}"; do
        claim_one "$directory/$part" || return 0
        ((!(8#$mode & 8#077))) || chmod go= -- "$directory/$part" ||
            refuse "$directory/$part is open to other users, and $(id -un) cannot close it" || return 0
    done
}

refuse() {
    reply refused "$1"
    # shellcheck disable=SC2034 # claims.py has it tested before `own`.
    refused=yes
    return 1
}

# Whoever owns a directory can replace what is in it, so a user makes a shared one only inside their own.
find_shared() {
    local above=$1
    [[ ! -d $1 ]] || return 0
    until [[ -e ${above:-/} ]]; do above=${above%/*}; done
    if [[ ! -x ${above:-/} ]]; then
        refuse "$(id -un) may not enter $above, and so cannot reach $1; an administrator has to open it, or choose another place"
    elif [[ $who != user || -O ${above:-/} ]] && mkdir -p -- "$1" 2>/dev/null; then
        return 0
    elif [[ $who == user ]]; then
        refuse "$1 is missing; an administrator has to make it: install -d -m 1777 $(printf %q "$1")"
    else
        refuse "$(id -un) cannot make the directory $1"
    fi
}

# claim_one DIRECTORY: sets $mode. It creates first and checks after, so that losing a race is safe.
claim_one() {
    local error='' uid name
    [[ -e $1 || -L $1 ]] || error=$(mkdir -m 700 -- "$1" 2>&1)
    if ! read -r uid mode name < <(stat -c '%u %a %U' -- "$1" 2>/dev/null); then
        name=$(id -un)
        refuse "$name cannot make $1 (${error##*: }); an administrator has to: install -d -m 700 -o $name $(printf %q "$1")"
        return
    fi
    if [[ -L $1 ]]; then
        [[ $who == owner ]] && ((uid == EUID || uid == 0)) ||
            refuse "$1 is a symbolic link of $name's, and must be a directory of $(id -un)'s own" || return
        read -r uid mode name < <(stat -Lc '%u %a %U' -- "$1" 2>/dev/null)
    fi
    if [[ ! -d $1 ]]; then
        refuse "$1 is not a directory"
    elif ((uid != EUID && uid != 0)); then
        refuse "$1 belongs to the Unix user $name (uid $uid), not to $(id -un); an administrator has to remove it, or hand it over"
    elif (((8#$mode & 8#1002) == 8#0002)); then
        refuse "anyone may replace what is in $1; close it: chmod o-w $(printf %q "$1")"
    fi
}

# The functions below take PLACE OWNER_FILE TEXT MAY_HAVE_USED. TEXT is the installation's key, and where that is.

# is_ours: fails for another installation's directory, and replies with where that installation is.
is_ours() {
    local key='' where='' file pattern
    # What is a root to one installation may be the logs, the spool or the store of another.
    for file in "$2" "$1"/.swif{/,-}installation; do
        [[ $key || ! -f $file ]] || read -rn 1000 key where <"$file"
    done
    [[ $key != "${3%% *}" ]] || return 0
    if [[ -z $key ]]; then
        [[ -z $4 ]] || return 0
        for pattern in '.swif/news-*' 'input/[0-9]*' '*/.ledger-*' 'calls/*/*/[0-9]*'; do
            ! (cd -- "$1" && compgen -G "$pattern") &>/dev/null || key=unknown
        done
        [[ $key ]] || return 0
    fi
    reply foreign "$1" "$where"
    return 1
}

# own: marks the directory; of two callers at once, one wins. A write error is left for later writers to report.
own() {
    is_ours "$@" && [[ ! -e $2 ]] || return 0
    name_owner -n "$2" "$3"
    is_ours "$@"
}

# take_over: replies with the file if it cannot be written.
take_over() {
    is_ours "$@" >/dev/null || name_owner -f "$2" "$3" || reply "$2"
}

# name_owner OPTION_OF_MV OWNER_FILE TEXT: the file is never seen half written.
name_owner() {
    local partial=$2.$$.$RANDOM status
    mkdir -p -- "${2%/*}" && (set -o noclobber && printf '%s\n' "$3" >"$partial") && mv "$1" -T -- "$partial" "$2"
    status=$?
    rm -f -- "$partial"
    return "$status"
} 2>/dev/null
