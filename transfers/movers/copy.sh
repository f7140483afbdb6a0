# The copy mover. copy.py builds the calls and reads the replies.

STAMP='%s %.9Y %.9Z'

# examine PATH...: replies with each file's stamp, or with why it cannot be copied.
examine() {
    local path readable=()
    for path; do
        if [[ -f $path && -r $path ]]; then
            readable+=("$path")
        elif [[ -d $path ]]; then
            reply "$path" "" "Is a directory"
        elif [[ -f $path ]]; then
            reply "$path" "" "Permission denied"
        elif [[ -e $path ]]; then
            reply "$path" "" "Not a regular file"
        else
            local error
            error=$(stat -L -- "$path" 2>&1)
            reply "$path" "" "${error##*: }"
        fi
    done
    ((${#readable[@]} == 0)) || stat -L --printf "3\\0%n\\0$STAMP\\0\\0" -- "${readable[@]}"
}

# start TASK_DIRECTORY SCRIPT: run SCRIPT detached. It and its children hold the lock for as long as they live.
start() {
    local error
    error=$(
        exec 2>&1
        mkdir -p -- "$1" && cd -- "$1" && printf '%s\n' "$2" >script && exec 9>lock && flock -n 9 &&
            setsid -f bash script </dev/null >>results 2>log
    ) || reply "${error:-it is locked}"
}

# follow TASK_DIRECTORY SECONDS: replies with whether the task runs, then with the replies that it has made.
follow() {
    local running=no fields count
    [[ ! -e $1/lock ]] || flock -w "$2" 9 9>>"$1/lock" || running=yes
    reply task "$1" "$running"
    [[ -e $1/results ]] || return 0
    # A reply that is still being written is left for the next look.
    while IFS= read -rd '' count && mapfile -td '' -n "$count" fields && [[ ${fields[-1]-} == end ]]; do
        reply "${fields[@]}"
    done <"$1/results"
}

# skip TASK_DIRECTORY ID...
skip() {
    local id
    for id in "${@:2}"; do : >"$1/skip.$id"; done
}

# forget TASK_DIRECTORY PARTIAL_FILE...
forget() {
    rm -f -- "${@:2}"
    rm -rf -- "$1"
}

# The rest runs in the task.

# move ID SOURCE DESTINATION PARTIAL_FILE STAMP
move() {
    local answer outcome
    answer=$(copy_verified "$@" 2>&1)
    case $? in
        0) outcome=moved ;;
        75) outcome=again ;;
        *) outcome=failed ;;
    esac
    [[ ! -e $4 ]] || rm -f -- "$4"
    reply "$outcome" "$1" "$answer" end
}

# Prints the checksum, size and time of the destination, or what went wrong.
copy_verified() {
    local id=$1 source=$2 destination=$3 partial=$4 stamp=$5 checksum=
    wanted "$id" || return
    if [[ -e $destination && ! -f $destination ]]; then
        echo "$destination exists and is not a regular file"
        return 1
    fi
    if [[ -z $stamp && -f $destination && ! -L $destination ]] && cmp -s -- "$source" "$destination"; then
        checksum=$(md5sum <"$destination") || return
    else
        [[ -d ${partial%/*}/ ]] || mkdir -p -- "${partial%/*}" || return
        cp -LT -- "$source" "$partial" && sync -- "$partial" && checksum=$(md5sum <"$partial") || return
        if ! cmp -s -- "$source" "$partial" || [[ $stamp && $(stat -Lc "$STAMP" -- "$source") != "$stamp" ]]; then
            echo "$source changed while it was being copied"
            return 75
        fi
        [[ -z $stamp ]] || chmod u+r,a-w -- "$partial" || return
        wanted "$id" && mv -fT -- "$partial" "$destination" || return
    fi
    stat -c "${checksum%% *} %s %Y" -- "$destination"
}

wanted() {
    [[ ! -e skip.$1 ]] || ! echo "cancelled"
}
