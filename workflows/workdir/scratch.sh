# The part of the wrapper that runs a job in a directory on its node, and brings back what the job made.
# shellcheck disable=SC2154

# Makes $work a copy of the attempt's directory, and changes to it.
enter_scratch() {
    local made
    [[ $scratch == /* ]] && mkdir -p -- "$scratch" && scratch_is_safe &&
        made=$(mktemp -d -- "$scratch/swif-$SWIF_JOB_ATTEMPT_ID-XXXXXX") || return
    if ! { copy_entries "$directory" "$made" && ln -s -- "$directory/.swif" "$made/.swif" && cd -P -- "$made"; }; then
        rm -rf -- "$made"
        return 1
    fi
    work=$PWD
    export SWIF_JOB_WORK_DIR=$work
    [[ -z ${SLURM_SUBMIT_DIR-} ]] || SLURM_SUBMIT_DIR=$work
}

# In a world-writable place, another user may have made the scratch directory, or the part with our name, first.
scratch_is_safe() {
    local path=${scratch%/} user=${directory%/*/*} owner
    while [[ $path ]]; do
        if [[ ($path == "${scratch%/}" || $path == *"${user##*/}"*) && (-L $path || ! -O $path) ]] &&
            owner=$(stat -c %u -- "$path") && ((owner && owner != EUID && 8#$(stat -Lc %a -- "${path%/*}/") & 2)); then
            echo "swif: $path belongs to another user" >&2
            return 1
        fi
        path=${path%/*}
    done
}

# leave_scratch STATUS: copies the outputs back first, since a job that is being killed has only seconds.
leave_scratch() {
    local added=$directory/__swif_outfiles__ back=$directory/.swif/back text
    if [[ -f $added ]]; then
        text=$(<"$added")
        printf '%s\n' "$text" >"$work/__swif_outfiles__"
        retry_when_full replace "$added" "${text//"$work"/"$directory"}"
    fi
    if ! { cd -- "$work" && { list_outputs "${outputs[@]}" >/dev/null; retry_when_full bring_back_outputs; }; }; then
        echo "swif: the outputs could not be brought back, and are left in $HOSTNAME:$work" >&2
        cd -- "$directory" && rm -rf -- "$back"
        return 1
    fi
    # After a failure the rest comes too, for the user to look at or mend.
    if (($1 || outputs_missing)) || [[ ${check_code:-0} != 0 ]]; then
        copy_entries "$work" "$back" && merge "$back" "$directory" -n
    fi
    cd -- "$directory" || return
    # A job may have made its own directories read-only.
    rm -rf --one-file-system -- "$work" "$back" 2>/dev/null || { chmod -R u+rwX -- "$work" && rm -rf -- "$work"; }
    return 0
}

# Each output is copied to $back and then renamed, so that a copy that is cut short cannot be blessed.
bring_back_outputs() {
    local file files=()
    local -A seen=()
    for file in "${output_files[@]}"; do
        [[ $file != "$work"/* ]] || file=.${file#"$work"}
        [[ $file != */../* || $(realpath -ms -- "$file") == "$work"/* ]] || continue
        # Files outside $work are read where they are, and the links to inputs and logs are already in place.
        [[ $file == /* || $file -ef $directory/$file || ${seen[$file]-} ]] || files+=("$file")
        seen[$file]=yes
    done
    mkdir -p -- "$back" && in_batches files cp -fL --parents -t "$back" -- && merge "$back" "$directory" && return
    # Other jobs may need the space while this one waits for more.
    rm -rf -- "$back"
    return 1
}

# replace FILE TEXT
replace() {
    printf '%s\n' "$2" >"$1.part" && mv -f -- "$1.part" "$1"
}

# copy_entries FROM TO: copies all but .swif, and keeps links as links.
copy_entries() (
    shopt -s nullglob dotglob
    cd -- "$1" || return
    for entry in *; do
        [[ $entry == .swif ]] || entries+=("$entry")
    done
    in_batches entries cp -RP -t "$2" --
)

# merge FROM TO [-n]: renames everything in one tree into the other; with -n, only what is not there yet.
merge() (
    shopt -s nullglob dotglob
    entries=()
    cd -- "$1" || return
    for entry in *; do
        if [[ -d $entry && ! -L $entry && -d $2/$entry && ! -L $2/$entry ]]; then
            merge "./$entry" "$2/$entry" "${3-}" || return
        elif [[ -z ${3-} || ! -e $2/$entry ]]; then
            entries+=("$entry")
        fi
    done
    in_batches entries mv -f -t "$2" --
)
