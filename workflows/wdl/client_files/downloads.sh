# Lists and reads a run's outputs at home, for downloads.py.

# list PATH...: replies with each file and directory at or below those, and with a line for what cannot be looked at.
list() {
    local errors line
    # In find's formats, a digit after \0 would be taken for a part of the code.
    { errors=$(find -L "$@" -printf '5\000%H\000%P\000%y\000%s\000%m\000' 2>&1 >&3); } 3>&1
    [[ ! $errors ]] || while read -r line; do reply "${line#find: }"; done <<<"$errors"
}

# sizes FILE...: replies with each file's size, which is empty if the file cannot be read.
sizes() {
    local file
    for file; do
        [[ -f $file && -r $file ]] || reply "$file" ""
    done
    stat -L --printf '2\0%n\0%s\0' -- "$@" 2>/dev/null
}

# checksums FILE...: in that order. A backslash marks a line whose name is escaped.
checksums() {
    local sum
    while read -r sum _; do reply "${sum#\\}"; done < <(sha256sum -- "$@" 2>/dev/null)
}

# read_span FILE OFFSET LENGTH: prints those bytes.
read_span() {
    [[ ! -f $1 ]] || dd if="$1" bs=1M skip="$2" count="$3" iflag=skip_bytes,count_bytes,fullblock status=none
}
