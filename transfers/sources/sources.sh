# A look at files on disk. sources.py builds the calls and reads the replies.

# Files that were made together may differ in nothing but their inodes, and one may take the other's place.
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
            # With exec it needs no second process, whose lack would pass for the file's error.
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
