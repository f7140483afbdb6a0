# The script of a copy task. STAMP is from transfers/sources/sources.sh, and is_current from detached.sh.
# Each step in a user's directory begins with start_step, so that stalls.sh knows which file it is stuck on.
# A staged copy gets the present time, and not its source's, so that a site's purge of old files does not take it early.
# shellcheck disable=SC2154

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
    [[ ! -e $4 ]] || rm -rf -- "$4"
    reply "$outcome" "$1" "$answer" end
}

# open_stage ARGUMENT...: as `move`, for the first of several small files that go to one directory. They are copied
# into a stage, under their final names, so that one process can rename them all. The stage has the name of this file's
# partial file, and so is removed in the same ways if the task is interrupted.
open_stage() {
    start_step "$1"
    is_current || exit
    half_done=("$@")
    { [[ -d ${4%/*}/ ]] || mkdir -p -- "${4%/*}"; } && mkdir -m 700 -- "$4" && stage=$4
}

# begin ARGUMENT...: as `move`, for a small file, which `finish` checks together with others to save processes.
# Any unusual case is left to `move`.
begin() {
    local copy=$4
    start_step "$1"
    is_current || exit
    half_done=("$@") ids+=,$1
    [[ ! $stage ]] || copy=$stage/${3##*/}
    if [[ ! -e skip.$1 && ! -e $3 && ! -e $copy && ! -L $copy && ($4 == "$stage" || ! -e $4) ]] &&
        copy_small "$2" "$copy"; then
        begun+=("$@") pairs+=("$2" "$copy") copies+=("$copy")
    else
        unusual+=("$@")
    fi
}

# copy_small SOURCE COPY: bash itself copies a short text, if a stage hides the copy until it has the source's mode.
copy_small() {
    local text
    if [[ $stage && -f $1 && ! -x $1 ]] && { ! IFS= read -rd '' -n 32768 text; } <"$1"; then
        printf %s "$text" >"$fence$2"
    else
        { [[ -d ${2%/*}/ ]] || mkdir -p -- "${2%/*}"; } && cp -LT -- "$1" "$2"
    fi
}

# finish: gives the copies that are right their names, and then moves the other files one by one.
finish() {
    local index facts=()
    ((${#copies[@]} == 0)) || check_copies
    [[ ! $stage ]] || empty_stage
    for index in "${!copies[@]}"; do
        if [[ ${facts[index]} ]] && { [[ $stage ]] || rename_small "${begun[@]:10 * index:10}"; }; then
            reply moved "${begun[10 * index]}" "${facts[index]}" end
        else
            unusual+=("${begun[@]:10 * index:10}")
        fi
    done
    for ((index = 0; index < ${#unusual[@]}; index += 10)); do move "${unusual[@]:index:10}"; done
    stage='' ids='' begun=() pairs=() copies=() unusual=()
}

# Sets $facts to the checksum, size and time of each copy that is right, at its index.
check_copies() {
    local sums=() stamps=() index sum source copy examined expected mode
    start_step -
    if sync -- "${copies[@]}" && { [[ ! ${begun[4]} ]] || chmod u+r,a-w -- "${copies[@]}"; }; then
        mapfile -t sums <<<"$(exec md5sum -- "${pairs[@]}")"
        mapfile -t stamps <<<"$(exec stat -Lc "%04a $STAMP" -- "${pairs[@]}")"
    fi
    # If a line is missing, the others cannot be matched to their files.
    ((${#sums[@]} == ${#pairs[@]} && ${#stamps[@]} == ${#pairs[@]})) || return
    # md5sum begins the line of an odd name with a backslash.
    sums=("${sums[@]#\\}")
    for index in "${!copies[@]}"; do
        sum=${sums[2 * index]:0:32} source=${stamps[2 * index]} copy=${stamps[2 * index + 1]}
        examined=${begun[10 * index + 5]} expected=${begun[10 * index + 6]}
        [[ ${sums[2 * index + 1]} == "$sum"* && (! $expected || $expected == "md5:$sum") ]] || continue
        [[ ! $examined || $examined == "${source:5}" ]] || continue
        if [[ $stage && ${copy:0:4} != "${source:0:4}" ]]; then
            # As with cp, a copy has no permission that its source lacks.
            printf -v mode %04o $((8#${copy:0:4} & (8#${source:0:4} | 8#400)))
            [[ $mode == "${copy:0:4}" ]] || chmod "$mode" -- "${copies[index]}" || continue
        fi
        copy=${copy:5}
        facts[index]="$sum ${copy%%.*}"
    done
}

# Renames the copies that are right, and forgets the facts of any that stays behind. The stage goes before any result
# is given, since nothing would remove it afterwards.
empty_stage() {
    local index right=() unless_taken=-n
    start_step "${ids#,}"
    for index in "${!facts[@]}"; do
        if [[ -e skip.${begun[10 * index]} ]]; then unset 'facts[index]'; else right+=("$fence${copies[index]}"); fi
    done
    is_current || exit
    [[ ! ${begun[4]} ]] || unless_taken=-f
    ((${#right[@]} == 0)) || mv "$unless_taken" -t "${stage%/*}/" -- "${right[@]}"
    for index in "${!facts[@]}"; do
        [[ ! -e ${copies[index]} && -f ${begun[10 * index + 2]} ]] || unset 'facts[index]'
    done
    is_current || exit
    rm -rf -- "$stage"
}

# rename_small ARGUMENT...: another file may have appeared at an output's path since `begin`.
rename_small() {
    start_step "$1"
    [[ ! -e skip.$1 ]] || return
    if [[ $5 ]]; then rename_if_current "$4" "$3"; else rename_unless_taken "$4" "$3"; fi
}

# start_step ID: after a stall, this finishes the file that was stuck and ends the task.
start_step() {
    may_start_step "$1" && half_done=() && return
    set -- "${half_done[@]}"
    half_done=()
    (($# == 0)) || move "$@"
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
        [[ ! -e $partial && ! -L $partial ]] || rm -rf -- "$partial" || return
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
