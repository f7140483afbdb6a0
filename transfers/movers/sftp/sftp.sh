# What an sftp task runs at either end, and its recorder at home. STAMP is from transfers/sources/sources.sh.

# try FUNCTION ARGUMENT...: replies with its exit status, and with what it printed.
try() {
    local answer
    answer=$("$@" 2>&1)
    reply "$?" "$answer"
}

fail() {
    printf '%s\n' "$1"
    return 1
}

# describe SOURCE: prints its mode and its stamp.
describe() {
    [[ ! -d $1 ]] || fail "$1: Is a directory" || return
    [[ ! -e $1 || -f $1 ]] || fail "$1: Not a regular file" || return
    [[ ! -e $1 || -r $1 ]] || fail "$1: Permission denied" || return
    stat -Lc "%a $STAMP" -- "$1"
}

# prepare DESTINATION PARTIAL_FILE SIZE
# Prints whether the destination has that size already, then the size, time and owner of a partial file to resume.
prepare() {
    local alike=no links size rest
    [[ ! -e $1 || -f $1 ]] || fail "$1 exists and is not a regular file" || return
    [[ -d ${2%/*}/ ]] || mkdir -p -- "${2%/*}" || return
    [[ -L $1 || ! -r $1 || $(stat -c %s -- "$1") != "$3" ]] || alike=yes
    if [[ -f $2 && ! -L $2 && -O $2 ]] && read -r links size rest < <(stat -c '%h %s %Y %u' -- "$2") &&
        ((links == 1 && size > 0 && size <= $3)) && { [[ -w $2 ]] || chmod u+w -- "$2"; }; then
        echo "$alike $size $rest"
    else
        discard "$2" && echo "$alike 0 0 0"
    fi
}

discard() {
    [[ ! -e $1 && ! -L $1 ]] || rm -f -- "$1"
}

# sum_source FILE: prints its md5, and the stamp that it has after that.
sum_source() {
    local sum
    sum=$(md5sum <"$1") && stat -Lc "${sum%% *} $STAMP" -- "$1"
}

# sum_copy FILE: prints its md5, once it is safely on disk.
sum_copy() {
    local sum
    [[ -f $1 && ! -L $1 ]] || fail "$1 was removed or replaced" || return
    sync -- "$1" && sum=$(md5sum <"$1") && echo "${sum%% *}"
}

# deliver COPY DESTINATION MODE INBOUND TASK_DIRECTORY ID REPLACEABLE KEPT_AS REFUSAL
# Prints the destination's size and time. The first two may be the same file.
deliver() {
    local mode
    [[ -f $1 && ! -L $1 ]] || fail "$1 was removed or replaced" || return
    printf -v mode %o $((8#$3 & 8#777 & ~8#$(umask)))
    [[ ! $4 ]] || printf -v mode %o $((8#$mode & 8#555 | 8#400))
    [[ $1 == "$2" && ! $4 ]] || chmod "$mode" -- "$1" || [[ ! $4 ]] || return
    if [[ $1 == "$2" ]]; then
        [[ $4 ]] || { cd -- "$5" && left_alone "$6"; } || return
    elif [[ $4 ]]; then
        mv -fT -- "$1" "$2" || return
    else
        cd -- "$5" && put_in_place "$1" "$2" "${@:6}" || return
    fi
    stat -c '%s %Y' -- "$2"
}

# record TASK_DIRECTORY SECONDS: stands for the task's process as long as the task sends lines, and stores them.
# It answers each line with the names of the skip files, which mark the cancelled moves.
record() {
    local kind subject text written=0
    mkdir -p -- "$1" && cd -- "$1" && process_claim ./process || return
    trap 'process_end ./process 0' EXIT
    ! is_void "$1" && : >>results && printf '%20d\n' 0 >progress || return
    printf '\nrecording\n'
    while read -rt "$2" kind subject text && is_current && process_keep ./process; do
        if [[ $kind != bytes ]]; then
            reply "$kind" "$subject" "$text" end >>results || return
        elif [[ $text != "$written" ]]; then
            # Overwrite the file in place, so that no reader finds it empty.
            printf '%20d\n' "$((written = text))" 1<>progress
        fi
        echo skip.*
    done
}

# progress TASK_DIRECTORY
progress() {
    local bytes
    [[ -s $1/progress ]] && read -r bytes <"$1/progress" && reply bytes "$1" "$bytes"
}
