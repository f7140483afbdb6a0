# Measuring free space. disks.py builds the calls and reads the replies.

# free_space PATH...: replies with each path's nearest existing directory, and then with their `stat -f`.
free_space() {
    local path above
    local -A directories=()
    for path; do
        above=$path
        until [[ -d ${above:-/} || $above != */* ]]; do above=${above%/*}; done
        [[ -w ${above:=/} ]] || continue
        reply on "$path" "$above"
        directories[$above]=yes
    done
    ((${#directories[@]} == 0)) || stat -f --printf '3\0space\0%n\0%i %S %b %a %c %d\0' -- "${!directories[@]}"
}
