# list_outputs [file|glob LOCAL]...
# Prints "INDEX SIZE PATH" for each file of each output, and "link -1 PATH" for each that is a symbolic link.
# An output that is a directory is listed too, with the size -1.
list_outputs() {
    local index=0 IFS='' candidates files file
    shopt -s nullglob globstar
    while (($#)); do
        if [[ $1 == glob ]]; then
            # shellcheck disable=SC2206 # With an empty IFS this expands the pattern and does nothing else.
            candidates=($2)
        elif [[ -d $2 ]]; then
            printf '%s -1 %s\0' "$index" "$2"
            shopt -s dotglob
            candidates=("${2%/}"/**)
            shopt -u dotglob
        else
            candidates=("$2")
        fi
        files=()
        for file in "${candidates[@]}"; do
            [[ -f $file && /$file != */.swif/* && /$file != */../* ]] || continue
            files+=("./$file")
            [[ ! -L $file ]] || printf 'link -1 %s\0' "$file"
        done
        while ((${#files[@]})); do
            stat -L --printf "$index %s %n\\0" -- "${files[@]:0:200}"
            files=("${files[@]:200}")
        done
        index=$((index + 1))
        shift 2
    done
}
