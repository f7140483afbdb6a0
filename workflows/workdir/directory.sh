# The functions that the loops call in attempts' directories. The Python files beside this one build the calls.

# The start record of an attempt whose batch job has been kept from ever running.
SEAL="never started"

# make_directories -p|-- DIRECTORY...: one process for all. `prepare` retries and reports any that fail.
# With -p, mkdir walks each path from the top, so that is only for those whose parents may be missing.
make_directories() {
    mkdir "$@" 2>/dev/null
}

# stamp FILE...: replies with the size and time of each file that is there.
stamp() {
    stat --printf '3\0stamp\0%n\0%s %Y\0' -- "$@" 2>/dev/null
}

# prepare ATTEMPT DIRECTORY BATCH_NAME SHARED_DIRECTORY
# setup.py sets $batch_script, $command and $directories, with $links and $files as arrays of pairs.
prepare() {
    # Only a failure costs a subshell, to catch its message.
    local error
    write_directory "$2" "$3" "$4" 2>/dev/null || error=$(write_directory "$2" "$3" "$4" 2>&1) || reply failed "$1" "$error"
}

# shellcheck disable=SC2154
write_directory() {
    local directory=$1 name=$2 each owner=$2 start=''
    for each in "${directories[@]}"; do
        [[ -d $each ]] || mkdir -p -- "$each" || return
    done
    [[ $3 == "${shared-}" ]] || share_programs "$3" || return
    [[ ! -s $directory/.swif/name ]] || read -r owner <"$directory/.swif/name"
    [[ ! -s $directory/.swif/start ]] || read -rn 100 start <"$directory/.swif/start"
    if [[ $owner != "$name" && $start != "$SEAL" ]]; then
        echo "$directory is in use by another installation of Swif" >&2
        return 1
    fi
    for ((each = 0; each < ${#links[@]}; each += 2)); do
        ln -sfT -- "${links[each]}" "$directory/${links[each + 1]}" || return
    done
    for ((each = 0; each < ${#files[@]}; each += 2)); do
        printf %s "${files[each + 1]}" >"${files[each]}" || return
    done
    printf '%s\n' "$name" >"$directory/.swif/name" &&
        printf '%s\n' "$command" >"$directory/.swif/command" &&
        printf %s "$helper" >"$directory/.swif/swif2" &&
        printf %s "$batch_script" >"$directory/.swif/run" || return
    # The sealed-out batch job has a different name from the one just written, so it still cannot run.
    if [[ $start == "$SEAL" ]]; then
        [[ ! -e $directory/.swif/direct.end ]] || rm -f -- "$directory"/.swif/direct{,.*}
        rm -f -- "$directory/.swif/start" || return
    fi
    # With no inode left, the batch system could not start the job.
    : >>"$directory/.swif/batch.log"
}

# share_programs DIRECTORY: keeps one copy of $wrapper and of $helper for all attempts. Its name changes with them.
# shellcheck disable=SC2154
share_programs() {
    # A purge that goes by age then takes them no sooner than the attempts' own files.
    keep_copy "$1/wrapper" "$wrapper" 444 && keep_copy "$1/bin/swif2" "$helper" 555 &&
        touch -c -- "$1/wrapper" "$1/bin/swif2" && shared=$1 || return
    [[ -s $1/spare/7 ]] || keep_spare_room "$1/spare" 2>/dev/null
    return 0
}

# keep_spare_room DIRECTORY: if jobs fill the disk, these files make way for the task that delivers their outputs.
keep_spare_room() {
    local number
    mkdir -p -- "$1" || return
    for number in {0..7}; do
        printf %16384s '' >"$1/$number" || { rm -rf -- "$1" && return; }
    done
}

# keep_copy FILE TEXT MODE: jobs may be reading the file, so it is only ever replaced, and only if it is damaged.
keep_copy() {
    local text='' part=$1.$SRANDOM$RANDOM.part
    [[ ! -f $1 ]] || read -rN 1000000 text <"$1"
    [[ $text != "$2" || ($3 == 555 && ! -x $1) ]] || return 0
    if mkdir -p -- "${1%/*}" && printf %s "$2" >"$part"; then
        chmod "$3" -- "$part" 2>/dev/null
        mv -fT -- "$part" "$1" && return
    fi
    rm -f -- "$part"
    return 1
}

# try_writing ATTEMPT LOG...: only a write reveals a Unix disk quota. This avoids submitting a job in vain.
try_writing() {
    local log error probe
    for log in "${@:2}"; do
        [[ -d ${log%/*} && $log != /dev/* ]] || continue
        probe=${log%/*}/.swif-$1-$SRANDOM$RANDOM
        error=$(exec dd if=/dev/zero of="$probe" count=1 conv=excl,fsync status=none 2>&1) || reply unwritable "$1" "$error"
        rm -f -- "$probe"
    done
}

# make_executable FILE...: `prepare` has already reported any missing file.
make_executable() {
    chmod +x -- "$@" 2>/dev/null
}

# append FILE TEXT: a failure is ignored, since a job whose logs go elsewhere must still run.
append() {
    { [[ -d ${1%/*} ]] || mkdir -p -- "${1%/*}"; } 2>/dev/null && [[ ! -L $1 ]] && printf %s "$2" 2>/dev/null >>"$1"
}

# await_any MILLISECONDS FILE...: returns as soon as one of the files exists.
await_any() {
    local waited file timer=''
    for ((waited = 0; waited < $1; waited += 3)); do
        for file in "${@:2}"; do
            # NFS remembers that a name was missing, unless its directory is opened again.
            { : <"${file%/*}"; } 2>/dev/null
            [[ ! -e $file ]] || return 0
        done
        # Nothing ever comes from $timer, so this read is a sleep that starts no process.
        [[ $timer ]] || exec {timer}<> <(:)
        read -rt 0.003 -u "$timer"
    done
}

# news DIRECTORY: replies with the names in it.
news() {
    local files
    shopt -s nullglob
    files=("$1"/*)
    reply "${files[@]##*/}"
}

# records ATTEMPT DIRECTORY
records() {
    local start='' end='' peak=''
    [[ ! -f $2/.swif/start ]] || read -rN 1000 start <"$2/.swif/start"
    [[ ! -f $2/.swif/end ]] || read -rN 1000 end <"$2/.swif/end"
    [[ ! -f $2/.swif/peak ]] || read -rn 40 peak <"$2/.swif/peak"
    reply "$1" "$start" "$end" "$peak"
}

# seal ATTEMPT DIRECTORY: takes the wrapper's lock, and replies if no batch job had, with the error if it failed.
seal() {
    local start='' error=''
    # A missing name file means that the directory was emptied, perhaps by the job.
    [[ -s $2/.swif/name ]] || return 0
    if ! write_seal "$2" 2>/dev/null && [[ ! -e $2/.swif/start ]]; then
        # On a full disk, make space by removing files that the next submission writes again.
        rm -f -- "$2"/.swif/{run,swif2,bin/swif2}
        error=$(write_seal "$2" 2>&1)
    fi
    read -rn 100 start 2>/dev/null <"$2/.swif/start"
    [[ $start != "$SEAL" && ! $error ]] || reply "$1" "$error"
}

write_seal() {
    local -
    set -o noclobber
    # shellcheck disable=SC2094 # On a full disk the file can be made, and not written.
    { echo "$SEAL" || ! rm -f -- "$1/.swif/start"; } >"$1/.swif/start"
}

# take_heartbeat ATTEMPT DIRECTORY STOP: replies if there was a heartbeat since the last call. It needs no clock.
take_heartbeat() {
    # The job may have emptied its directory.
    [[ -z $3 ]] || { { [[ -d $2/.swif ]] || mkdir -- "$2/.swif"; } && : >"$2/.swif/stop"; } 2>/dev/null
    [[ -e $2/.swif/alive ]] || return 0
    rm -f -- "$2/.swif/alive"
    reply "$1"
}

# log_tails ATTEMPT DIRECTORY STDERR STDOUT BYTES
# Adds the batch system's messages to STDERR, once, and replies with the ends of all three.
log_tails() {
    local log=$2/.swif/batch.log
    if [[ -s $log && ! -e $log.told && (-f $3 || ! -e $3) ]] && ! is_planted "$3"; then
        tail -c 65536 -- "$log" >>"$3" && : >"$log.told"
    fi
    reply "$1" "$(end_of "$log" 2000)" "$(end_of "$3" "$5")" "$(end_of "$4" "$5")"
}

end_of() {
    [[ ! -f $1 || ! -s $1 ]] || is_planted "$1" || tail -c "$2" -- "$1" | tr -d '\0'
}

# read_log FILE OFFSET BYTES: replies with the file's size, the offset and the bytes, or with nothing.
read_log() {
    local size offset=$2
    [[ -f $1 && -r $1 ]] && ! is_planted "$1" && size=$(stat -Lc %s -- "$1") || return 0
    [[ $offset ]] || offset=$((size > $3 ? size - $3 : 0))
    reply "$size" "$offset" "$(tail -c +$((offset + 1)) -- "$1" | head -c "$3" | base64 -w 0)"
}

# outputs ATTEMPT DIRECTORY [KIND LOCAL]...: replies with what the wrapper saw, if that is known, and what is there.
# Once the reply is long, the remaining attempts are left for another pass. Call `sizes` after the last.
# shellcheck disable=SC2154 # find_outputs sets $output_files.
outputs() {
    local attempt=$1 directory=$2 rows file
    ((${listed:=0} < 50000)) || return 0
    if [[ -f $directory/.swif/end && -f $directory/.swif/manifest ]]; then
        mapfile -td '' rows <"$directory/.swif/manifest"
        reply seen "$attempt" "${rows[@]}"
    fi
    reply found "$attempt"
    (($# > 2)) || [[ -e $directory/__swif_outfiles__ || -e $directory/.swif/results || -e $directory/.swif/checked ]] &&
        cd -- "$directory" || return 0
    find_outputs "${@:3}"
    [[ ! -s .swif/results ]] || output_files+=(.swif/results)
    for file in "${output_files[@]}"; do
        [[ $file == /* ]] || file=$directory/$file
        # A path that is too long to be measured must still fail in its mover, and not go unnoticed.
        if ((${#file} < 4096)); then unmeasured+=("$file"); else reply size 0 "$file"; fi
    done
}

# This replaces the function of outputs.sh, so that no subshell has to catch the rows.
row() {
    reply found "$attempt" "$1 $2 $3"
    listed=$((listed + 2))
}

# sizes: replies with those of all the files that `outputs` has found.
sizes() {
    in_batches unmeasured stat -L --printf '3\0size\0%s\0%n\0' --
}

# results ATTEMPT DIRECTORY BYTES: once the reply is long, the remaining attempts are left for another pass.
results() {
    local text=''
    ((${sent:=0} < 20000000)) || return 0
    [[ ! -f $2/.swif/results || ! -s $2/.swif/results ]] || text=$(head -c "$3" -- "$2/.swif/results" | tr -d '\0')
    reply "$1" "$text"
    sent=$((sent + ${#text}))
}

# mark_for_removal ROOT PARENT NAME...: marks each PARENT/NAME for `remove`, if PARENT lies in ROOT and the way there
# leads through no symbolic link.
mark_for_removal() {
    local above=$2 name
    while [[ $above == "$1"/* && ! -L $above ]]; do above=${above%/*}; done
    for name in "${@:3}"; do
        if [[ $above == "$1" ]]; then
            marked+=("$2/$name")
        elif [[ $above == "$1"/* ]]; then
            reply "$2/$name" "$above is a symbolic link"
            met_link=yes
        else
            reply "$2/$name" "it is not in $1"
        fi
    done
}

# remove: removes the marked paths, and replies with each that is left, and why.
remove() {
    local path error first share=$((${#marked[@]} / 4 + 30)) removers=() failed='' names=()
    # A wrapper that is held up must find its attempt's name gone before it can find the lock free.
    for path in "${marked[@]}"; do
        [[ ! -f $path/.swif/name || -L $path || -L $path/.swif ]] || names+=("$path/.swif/name")
    done
    ((${#names[@]} == 0)) || rm -f -- "${names[@]}" 2>/dev/null
    # Removing is mostly waiting for the file system, so a long list is split among several processes.
    for ((first = 0; first < ${#marked[@]}; first += share)); do
        rm -rf --one-file-system -- "${marked[@]:first:share}" 2>/dev/null &
        removers+=($!)
    done
    for first in "${removers[@]}"; do wait "$first" || failed=yes; done
    [[ $failed ]] || return 0
    for path in "${marked[@]}"; do
        # A job may have made its own directories read-only.
        [[ -L $path || ! -d $path ]] || find "$path" -xdev -type d ! -perm -u=rwx -exec chmod u+rwx {} \;
        error=$(rm -rf --one-file-system -- "$path" 2>&1) || reply "$path" "$error"
    done
}

# remove_if_empty DIRECTORY...
remove_if_empty() {
    [[ ${met_link-} ]] || rmdir -- "$@" 2>/dev/null
}
