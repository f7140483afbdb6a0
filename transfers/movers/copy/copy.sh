# The script of a copy task. STAMP is from transfers/sources/sources.sh, and is_current from detached.sh.
# Each step in a user's directory begins with start_step, so that stalls.sh knows which file it is stuck on.
# A staged copy gets the present time, and not its source's, so that a site's purge of old files does not take it early.

# move ID SOURCE DESTINATION PARTIAL_FILE INBOUND STAMP CHECKSUM REPLACEABLE KEPT_AS REFUSAL
move() {
    local answer outcome
    start_step "$1"
    answer=$(copy_verified "$@" 2>&1)
    case $? in
        0) outcome=moved ;;
        75) outcome=again ;;
        *) outcome=failed ;;
    esac
    is_current || exit
    [[ ! -e $4 ]] || rm -f -- "$4"
    reply "$outcome" "$1" "$answer" end
}

# begin ARGUMENT...: as `move`, for a small file, which `finish` checks together with others to save processes.
# Any unusual case is left to `move`.
begin() {
    start_step "$1"
    is_current || exit
    if [[ ! -e skip.$1 && ! -e $3 && ! -e $4 && ! -L $4 ]] &&
        { [[ -d ${4%/*}/ ]] || mkdir -p -- "${4%/*}"; } && cp -LT -- "$2" "$4"; then
        begun+=("$@") pairs+=("$2" "$4") partials+=("$4") half_done=("$@")
    else
        move "$@"
    fi
}

finish() {
    local sums=() stamps=() index sum size changed
    ((${#partials[@]})) || return 0
    start_step -
    if sync -- "${partials[@]}" && { [[ ! ${begun[4]} ]] || chmod u+r,a-w -- "${partials[@]}"; }; then
        mapfile -t sums < <(md5sum -- "${pairs[@]}")
        mapfile -t stamps < <(stat -Lc "$STAMP" -- "${pairs[@]}")
    fi
    # If a line is missing, the others cannot be matched to their files.
    ((${#sums[@]} == ${#pairs[@]} && ${#stamps[@]} == ${#pairs[@]})) || sums=()
    # md5sum begins the line of an odd name with a backslash.
    sums=("${sums[@]#\\}")
    for index in "${!partials[@]}"; do
        set -- "${begun[@]:10 * index:10}"
        start_step "$1"
        sum=${sums[2 * index + 1]:0:32} size=${stamps[2 * index + 1]%% *} changed=${stamps[2 * index + 1]#* }
        if [[ $sum && $sum == "${sums[2 * index]:0:32}" && ${7:-md5:$sum} == "md5:$sum" && ! -e skip.$1 ]] &&
            [[ ! $6 || $6 == "${stamps[2 * index]}" ]] && rename_small "$4" "$3" "$5"; then
            reply moved "$1" "$sum $size ${changed%%.*}" end
        else
            move "$@"
        fi
    done
}

# rename_small PARTIAL_FILE DESTINATION INBOUND: another file may have appeared at an output's path since `begin`.
rename_small() {
    if [[ $3 ]]; then rename_if_current "$1" "$2"; else rename_unless_taken "$1" "$2"; fi
}

# start_step ID: after a stall, this finishes the file that was stuck and ends the task.
start_step() {
    local last=("${half_done[@]}")
    half_done=()
    may_start_step "$1" && return
    ((${#last[@]} == 0)) || move "${last[@]}"
    exit
}

# Prints the checksum, size and time of the destination, or what went wrong.
copy_verified() {
    local id=$1 source=$2 destination=$3 partial=$4 inbound=$5 examined=$6 expected=$7 checksum=
    wanted "$id" || return
    if [[ -e $destination && ! -f $destination ]]; then
        echo "$destination exists and is not a regular file"
        return 1
    fi
    if [[ ! $inbound && -f $destination && ! -L $destination ]] && cmp -s -- "$source" "$destination"; then
        checksum=$(md5sum <"$destination") && left_alone "$id" || return
    else
        [[ -d ${partial%/*}/ ]] || mkdir -p -- "${partial%/*}" || return
        [[ ! -e $partial && ! -L $partial ]] || rm -f -- "$partial" || return
        would_fit "$source" "${partial%/*}/" || return
        cp -LT -- "$source" "$partial" && sync -- "$partial" || return
        checksum=$(md5sum <"$partial") || return
        if ! cmp -s -- "$source" "$partial" || [[ $examined && $(stat -Lc "$STAMP" -- "$source") != "$examined" ]]; then
            echo "$source changed while it was being copied"
            return 75
        fi
        if [[ $expected && $expected != "md5:${checksum%% *}" ]]; then
            echo "$source does not have the checksum $expected"
            return 75
        fi
        if [[ $inbound ]]; then
            chmod u+r,a-w -- "$partial" && wanted "$id" && rename_if_current "$partial" "$destination" || return
        else
            wanted "$id" && put_in_place "$partial" "$destination" "$id" "${@:8}" || return
        fi
    fi
    stat -c "${checksum%% *} %s %Y" -- "$destination"
}

# would_fit SOURCE DIRECTORY: a copy that is bound to fail must not fill the disk at each try.
would_fit() {
    local needed free
    needed=$(stat -Lc '%s < %b * %B ? %s : %b * %B' -- "$1") && free=$(stat -fc '%b ? %a * %S : -1' -- "$2") || return 0
    [[ ! -w $2 ]] || ((free < 0 || free >= needed)) || ! echo "$2 has no room for $1: No space left on device"
}

wanted() {
    is_current && [[ ! -e skip.$1 ]] || ! echo "cancelled"
}
