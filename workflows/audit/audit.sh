# What the audit asks of a site. None of it writes anything.

# present PATH...: replies with each that is there.
present() {
    local path
    for path; do
        [[ ! -e $path && ! -L $path ]] || reply "$path"
    done
}

# entries DIRECTORY PATTERN AFTER MOST: replies with the next paths that match, or with why it cannot be read.
entries() {
    local path left=$4 top=$1
    # A pattern matches nothing in a directory that cannot be read, which would look clean.
    until [[ -e $top ]]; do top=${top%/*} top=${top:-/}; done
    if [[ ! -x $top || ($top == "$1" && ! -r $top) ]]; then
        reply denied "$top"
        return
    fi
    shopt -s nullglob
    for path in "$1"/$2; do
        [[ $path > $3 ]] || continue
        reply path "$path"
        ((--left)) || break
    done
}

# look_into ATTEMPT DIRECTORY: replies with whether it is there, the batch jobs of its two records, and whether a
# direct job runs there.
look_into() {
    local there='' start='' end='' running=''
    [[ ! -d $2 ]] || there=yes
    [[ ! -f $2/.swif/start ]] || read -rn 80 start <"$2/.swif/start"
    [[ ! -f $2/.swif/end ]] || read -rn 80 end <"$2/.swif/end"
    # A job can write anything there.
    [[ $start == batch_id=* ]] || start=
    [[ $end == batch_id=* ]] || end=
    ! seems_to_run "$2/.swif/direct" || running=yes
    reply "$1" "$there" "${start#batch_id=}" "${end#batch_id=}" "$running"
}

# seems_to_run RECORD: to watch a heartbeat takes notes, so one on another host is judged by its age.
# shellcheck disable=SC2154 # They are from sites/shells/detached.sh.
seems_to_run() {
    local now
    process_peek "$1"
    printf -v now '%(%s)T' -1
    case $process_state in
        none) lock_is_held "$1.lock" ;;
        elsewhere) ((now - $(stat -c %Y -- "$1") < process_silence)) ;;
        *) [[ $process_state == running ]] ;;
    esac
}
