# The detached process that copies a run's final outputs. final_outputs.py sets $top and $mark, and builds the calls.
# It replies once: with the number of the directory that has them, or with what went wrong.
# shellcheck disable=SC2154

give_up() {
    reply "$1" "$2" '' end
    exit
}

try() {
    local error
    error=$("$@" 2>&1) || give_up failed "${error%%$'\n'*}"
}

# The copies grow in a hidden directory. A process that was killed may have left one.
remove_partial() {
    chmod -R u+rwX -- "$@"
    rm -rf --one-file-system -- "$@"
} 2>/dev/null

# begin SOURCE...
begin() {
    local path bytes block free
    for path; do
        [[ -e $path ]] || give_up missing "$path"
    done
    try mkdir -p -- "$top"
    remove_partial "$top/.partial-$mark"-*
    # A copy that cannot fit would fill the disk each time that it is tried.
    read -r bytes _ < <(for path; do printf '%s\0' "$path"; done | du -Llsc -B1 --files0-from=- | tail -n 1)
    read -r block free < <(stat -fc '%S %a' -- "$top")
    ((bytes < 1000000 || free == 0 || bytes + bytes / 50 < block * free)) ||
        give_up failed "they take $((bytes / 1000000)) MB: No space left on device"
    partial=$top/.partial-$mark-$$-$RANDOM
    trap 'remove_partial "$partial"' EXIT
    try mkdir -- "$partial"
}

# make_directories DIRECTORY...
make_directories() {
    try mkdir -p -- "${@/#/"$partial"/}"
}

# copy DIRECTORY SOURCE...: never as links, since a change to one would reach the call cache.
copy() {
    local error
    error=$(exec cp -RL --preserve=timestamps --reflink=auto -t "$partial/$1" -- "${@:2}" 2>&1) ||
        give_up failed "${error%%$'\n'*}"
}

# verify COUNT SOURCE... COPY...: the first COUNT are the sources.
verify() {
    local copies=("${@:$1+2}") wanted
    copies=("${copies[@]/#/"$partial"/}")
    try find "${copies[@]}" -type f -exec sync -- {} +
    wanted=$(contents "${@:2:$1}") && [[ $(contents "${copies[@]}") == "$wanted" ]] ||
        give_up failed 'a copy differs from its source'
}

contents() (
    set -o pipefail
    find -L "$@" -type f -exec md5sum -z -- {} + | cut -zc 1-32 | sort -z | md5sum
)

# finish INDEX_NAME INDEX: takes the number after the highest that is there. In INDEX, $mark stands for that number.
finish() {
    local path number=0 error
    for path in "$top"/*; do
        [[ ! ${path##*/} =~ ^[1-9][0-9]{0,8}$ ]] || ((${path##*/} < number)) || number=${path##*/}
    done
    while ((++number)); do
        try write_index "$partial/$1" "$number" "$2"
        is_current || exit
        # A directory cannot be renamed onto a file, or onto a directory that holds anything.
        error=$(rename_if_current "$partial" "$top/$number" 2>&1) && break
        [[ -e $top/$number || -L $top/$number ]] || give_up failed "${error%%$'\n'*}"
    done
    reply delivered "$number" '' end
}

write_index() {
    # shellcheck disable=SC2001 # Bash takes quadratic time over a long text.
    sed "s/$mark/$2/g" <<<"$3" >"$1" && sync -- "$1"
}
