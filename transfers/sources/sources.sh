# Examines files on disk. __init__.py builds the calls and reads the replies.

# The inode is included, because files that were made together may differ in nothing else and then be swapped.
STAMP='%s %.9Y %.9Z %i'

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
            # With exec, no second process is needed. A failed fork would look like an error of the file.
            error=$(exec stat -L -- "$path" 2>&1)
            reply "$path" "" "${error##*: }"
        fi
    done
    ((${#readable[@]} == 0)) || stat -L --printf "3\\0%n\\0$STAMP\\0\\0" -- "${readable[@]}"
}

# checksum FILE
checksum() {
    local sum
    sum=$(md5sum <"$1") && reply "$1" "md5:${sum%% *}"
}
