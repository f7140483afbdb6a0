# How every mover gives an output its name without destroying another file. It runs in the task's directory at home.

# put_in_place PARTIAL_FILE DESTINATION ID REPLACEABLE KEPT_AS REFUSAL: the last four are fields of a Move.
# Another task may be delivering to the same path, so a rename replaces only a file that has just been checked.
put_in_place() {
    local partial=$1 destination=$2 id=$3 replaceable=$4 kept_as=$5 refusal=$6 _
    for _ in {1..20}; do
        if [[ ! -e $destination && ! -L $destination ]]; then
            rename_unless_taken "$partial" "$destination" && return
            [[ -e $destination || -L $destination ]] || return 1
        elif [[ -e $destination && ! -f $destination ]]; then
            echo "$destination exists and is not a regular file"
            return 1
        elif [[ ! -L $destination ]] && cmp -s -- "$partial" "$destination"; then
            is_current && left_alone "$id" && rm -f -- "$partial"
            return
        elif [[ $refusal ]]; then
            echo "$refusal"
            return 1
        elif may_be_replaced "$destination" "$replaceable"; then
            is_current && mv -fT -- "${fence-}$partial" "$destination"
            return
        else
            keep "$destination" "$id" "$kept_as" || [[ ! -e $destination && ! -L $destination ]] || return 1
        fi
    done
    echo "something else keeps writing to $destination"
    return 75
}

# left_alone ID: records that the destination already had the output's content. That file is still not the job's own.
left_alone() {
    reply alike "$1" '' end >>kept
}

# rename_unless_taken FILE NAME: versions of mv disagree on its exit code for a name that is taken.
rename_unless_taken() {
    is_current && mv -nT -- "${fence-}$1" "$2" && [[ ! -e $1 && ! -L $1 ]]
}

# may_be_replaced FILE REPLACEABLE
may_be_replaced() {
    local before
    [[ $2 != any ]] || return 0
    [[ $2 && ! -L $1 && -r $1 ]] && before=$(stat -c '%s %.9Z %i' -- "$1") && [[ ${before%% *} == "${2%% *}" ]] &&
        [[ "md5:$(exec md5sum <"$1")" == "${2#* }  -" && $(stat -c '%s %.9Z %i' -- "$1") == "$before" ]]
}

# keep FILE ID KEPT_AS: moves it to .swif-kept/KEPT_AS beside it. The record comes first, so that no kill can lose it,
# and a second try chooses the same place.
# shellcheck disable=SC2094 # The kind of record has the name of its file.
keep() {
    local parent=${1%/*} name=${1##*/} top place number=1 stamp
    # In a directory that users share, another may have taken the plain name.
    for top in .swif-kept ".swif-kept-$EUID"; do
        [[ -e $parent/$top || -L $parent/$top ]] || mkdir -- "$parent/$top" || [[ -e $parent/$top ]] || return
        ! is_own_directory "$parent/$top" || break
    done
    is_own_directory "$parent/$top" || ! echo "$1 cannot be kept, since $parent/$top is not a directory of yours" || return
    place=$top/$3
    while [[ -L $parent/$place || -e $parent/$place/$name || -L $parent/$place/$name ]]; do
        place=$top/$3.$((++number))
    done
    mkdir -p -- "$parent/$place" && stamp=$(stat -c '%s %.9Y' -- "$1") || return
    reply kept "$2" "$place $stamp" end >>kept && sync kept || return
    rename_unless_taken "$1" "$parent/$place/$name" && return
    reply kept "$2" "$place" end >>kept
    rmdir -- "$parent/$place" "$parent/$top" 2>/dev/null
    return 1
}

# is_own_directory PATH: on a file system that shows one owner for all files, it is enough that PATH is writable.
is_own_directory() {
    [[ -d $1 && ! -L $1 && -w $1 ]] && [[ -O $1 || ! -O $partial ]]
}
