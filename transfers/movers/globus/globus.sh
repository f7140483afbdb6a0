# What the Globus mover does as the files' owner, before and after Globus. files.py builds the calls.
# With exec, a subshell needs no second process. A failed fork would look like an empty answer.

# resolve PATH...: replies with the real path of each that is a link or has .. in it.
resolve() {
    local path
    for path; do
        [[ ! -L $path && $path != */../* ]] || physical "$path"
    done
}

# physical PATH...
physical() {
    local path real
    for path; do
        IFS= read -rd '' real < <(exec realpath -ze -- "$path") && reply "$path" "$real"
    done
}

# prepare ID DESTINATION PARTIAL_FILE: replies only if the file cannot be written.
prepare() {
    local error
    error=$(claim "$2" "$3" 2>&1) || reply "$1" "$error"
}

# The empty file proves that the directory can be written, and keeps anyone from planting a link in its place.
claim() {
    replaceable "$1" || return
    [[ -d ${2%/*}/ ]] || mkdir -p -- "${2%/*}" || return
    [[ ! -e $2 && ! -L $2 ]] || rm -f -- "$2" || return
    set -C
    if ! error=$({ : >"$2"; } 2>&1); then
        echo "cannot write in ${2%/*}: ${error##*: }"
        return 1
    fi
}

replaceable() {
    [[ ! -e $1 || -f $1 ]] || ! echo "$1 exists and is not a regular file"
}

# follow_placing DIRECTORY SECONDS UNWANTED_ID...: as in detached.sh, but silent if the script was never started.
follow_placing() {
    [[ -e $1/results ]] || return 0
    skip "$1" "${@:3}"
    follow "$1" "$2"
}

# place ID PARTIAL_FILE DESTINATION INBOUND SIZE CHECKSUM REPLACEABLE KEPT_AS REFUSAL: a line of a detached script.
place() {
    local answer
    answer=$(rename_verified "$@" 2>&1)
    case $? in
        0) reply moved "$1" "$answer" end ;;
        75) reply again "$1" "$answer" end ;;
        *) reply failed "$1" "$answer" end ;;
    esac
}

# Prints the size and time of the destination, or what went wrong.
rename_verified() {
    local id=$1 partial=$2 destination=$3 inbound=$4 size=$5 checksum=$6 found=0
    # Another host wrote the file, and opening it makes NFS ask for the size again.
    [[ ! -f $partial || -L $partial ]] || found=$(stat -c %s - <"$partial") || return
    if [[ ! -f $partial || -L $partial || $found != "$size" ]]; then
        echo "Globus has moved the file, but $found of its $size bytes are at $partial:" \
            "it has changed, or the site's Globus paths are wrong"
        return 75
    fi
    if [[ $checksum && "md5:$(exec md5sum <"$partial")" != "$checksum  -" ]]; then
        echo "the copy for $destination does not have the checksum $checksum"
        return 75
    fi
    replaceable "$destination" || return
    [[ ! -e skip.$id ]] || ! echo cancelled || return
    if [[ $inbound ]]; then
        chmod u+r,a-w -- "$partial" && rename_if_current "$partial" "$destination" || return
    else
        put_in_place "$partial" "$destination" "$id" "${@:7}" || return
    fi
    found=$(stat -c '%s %Y' -- "$destination") || return
    [[ $found == "$size "* ]] || ! echo "$destination changed while it was being put in place" || return 75
    echo "$found"
}
