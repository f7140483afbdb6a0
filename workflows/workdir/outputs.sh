# list_outputs [file|glob LOCAL]...
# Lists these outputs, then those that `swif2 output` added, in rows that each end with NUL:
#   added INDEX LINE    a line of __swif_outfiles__
#   file INDEX PATH     a file of that output, or the directory that it is
#   link 0 PATH         a file that is a symbolic link
#   size BYTES PATH     each file's size, and that of .swif/results
#   checked CODE -      the exit code of the job's check, which it also leaves in $check_code
# Sets $output_files to the files' paths, and $outputs_missing to the number of plain outputs that are missing.
list_outputs() {
    find_outputs "$@"
    [[ ! -s .swif/results ]] || list_sizes .swif/results
    ((${#output_files[@]} == 0)) || in_batches output_files list_sizes
}

# list_sizes FILE...: a few short texts are measured by reading them, since a process costs a short job a fifth more.
list_sizes() {
    local file text rest=()
    if (($# > 4)); then
        rest=("$@")
    else
        for file; do
            # read fails only at the end of the file, so it has then met neither a NUL nor its limit.
            if { IFS= read -rd '' -n 4096 text; (($? == 1)); } 2>/dev/null <"$file"; then
                printf 'size %s %s\0' "${#text}" "$file"
            else
                rest+=("$file")
            fi
        done
    fi
    ((${#rest[@]} == 0)) || stat -L --printf 'size %s %n\0' -- "${rest[@]}"
}

row() {
    printf '%s %s %s\0' "$@"
}

# find_outputs [file|glob LOCAL]...: all of list_outputs but the sizes, which take a process.
find_outputs() {
    # In a UTF-8 locale, `read` and patterns stumble over a name that is not UTF-8.
    local LC_ALL=C index=0 arguments=("$@") line name place
    output_files=() outputs_missing=0 check_code=''
    shopt -s nullglob globstar
    for ((; 2 * index < $#; index++)); do
        list_output "$index" "${arguments[2 * index]}" . "${arguments[2 * index + 1]}"
    done
    if [[ -f __swif_outfiles__ ]]; then
        while IFS= read -r line || [[ $line ]]; do
            line=${line%$'\r'} name=${line%%$'\t'*} place=.
            [[ $line != *$'\t'*$'\t'* ]] || place=${line##*$'\t'}
            row added "$index" "$line"
            case $name in
                match:*) list_output "$index" glob "$place" "${name#match:}" ;;
                ?*) list_output "$index" file "$place" "$name" ;;
            esac
            index=$((index + 1))
        done <__swif_outfiles__
    fi
    [[ ! -s .swif/checked ]] || { read -rn 3 check_code <.swif/checked && row checked "$check_code" -; }
}

# is_planted PATH: succeeds for another user's symbolic link, which could steer a log into any file of ours.
is_planted() {
    [[ -L $1 && $(stat -c %u -- "$1") != @(0|"$EUID") ]]
}

# in_batches ARRAY COMMAND...: runs the command on all of the array's items, a few hundred at a time.
in_batches() {
    local -n items=$1
    local item batch=() status=0
    for item in "${items[@]}"; do
        batch+=("$item")
        ((${#batch[@]} < 200)) || { "${@:2}" "${batch[@]}" || status=1; batch=(); }
    done
    ((${#batch[@]} == 0)) || "${@:2}" "${batch[@]}" || status=1
    return "$status"
}

# list_output INDEX file|glob DIRECTORY LOCAL
list_output() {
    local IFS='' prefix=$3/ candidates file
    [[ $4 != /* ]] || prefix=
    if [[ $2 == glob ]]; then
        # shellcheck disable=SC2206 # With an empty IFS this expands the pattern and does nothing else.
        candidates=("$prefix"$4)
    elif [[ -d $prefix$4 ]]; then
        row file "$1" "$prefix$4"
        shopt -s dotglob
        candidates=("$prefix${4%/}"/**)
        shopt -u dotglob
    else
        candidates=("$prefix$4")
        [[ -f $prefix$4 ]] || outputs_missing=$((outputs_missing + 1))
    fi
    for file in "${candidates[@]}"; do
        [[ -f $file && ${file#"$prefix"} != ?(*/).swif/* && $file != */__swif_outfiles__ ]] || continue
        # A pattern such as .*/* must not climb out of its directory.
        [[ $2 == file || /$4 == */../* || /${file#"$prefix"} != */../* ]] || continue
        output_files+=("$file")
        row file "$1" "$file"
        [[ ! -L $file ]] || row link 0 "$file"
    done
}
