# Removes files that movers/deliver.sh has moved aside. kept_files.py builds the calls and reads the replies.

# remove_kept ID PATH STAMP: replies with removed, gone or changed, or with failed and the reason.
remove_kept() {
    local place=${2%/*} found
    if [[ -L $place || -L ${place%/*} ]]; then
        reply "$1" failed "its directory has been replaced by a symbolic link"
        return
    fi
    if ! found=$(exec stat -c '%s %.9Y' -- "$2" 2>&1); then
        [[ $found == *": No such file or directory" ]] || { reply "$1" failed "${found##*: }" && return; }
        reply "$1" gone ""
    elif [[ $found != "$3" ]]; then
        reply "$1" changed ""
    elif found=$(exec rm -f -- "$2" 2>&1); then
        reply "$1" removed ""
    else
        reply "$1" failed "${found##*: }"
    fi
    rmdir -- "$place" "${place%/*}" 2>/dev/null
}
