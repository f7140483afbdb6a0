# Scripts that run detached, as processes of sites/shells/detached.sh, and leave results. detached.py builds the calls.
# shellcheck disable=SC2154

# start TASK_DIRECTORY SCRIPT: runs SCRIPT detached, unless the task has started before.
start() {
    local error slashes
    error=$(
        exec 2>&1
        mkdir -p -- "$1/fence" && cd -P -- "$1" || exit
        has_started "$1" || is_void "$1" && exit
        slashes=${PWD//[^\/]/}
        # The script asks again whether it is void once it has its record: from then on, `follow` would see it.
        {
            declare -f is_void is_current rename_if_current refresh_directory &&
                printf 'is_void %q && exit\nexec >>results\nfence=fence/..%s\n%s\n' "$1" "${slashes//\//\/..}" "$2"
        } >script && process_start "$1/process" log bash script || exit
        [[ ! -e process ]] || : >>results
    ) || reply "${error:-$1 cannot be written}"
}

# has_started TASK_DIRECTORY: a task of version 0.1.0 has results and no record.
has_started() {
    refresh_directory "${1%/*}"
    refresh_directory "$1"
    [[ -e $1/process || -e $1/results ]]
}

# void_unless_started TASK_DIRECTORY...: call it before `follow`. The files of a task that is found not to run go to
# another task, so a start that is still on its way must do nothing.
void_unless_started() {
    local task
    for task; do
        has_started "$task" || { mkdir -p -- "${task%/*}" && echo "${task##*/}" >>"${task%/*}/void"; }
    done
}

# is_void TASK_DIRECTORY: whether the task was voided. If so, its directory is removed.
is_void() {
    refresh_directory "${1%/*}"
    [[ -e ${1%/*}/void && $(<"${1%/*}/void") == *"${1##*/}"* ]] || return
    rm -rf -- "$1" || true
}

# A task's script asks this before it touches a file that another task may have taken over. It fails in a task that
# stood still for so long that it was declared lost.
is_current() {
    refresh_directory .
    [[ -e process && ! -e process.end ]]
}

# rename_if_current PARTIAL_FILE DESTINATION: for a task's script, which may also stand still just after it has asked.
# $fence is a path to / that leads through the task's directory, so the rename itself fails once `forget` has run.
rename_if_current() {
    is_current && mv -fT -- "$fence$1" "$2"
}

# follow TASK_DIRECTORY SECONDS [ID]...: replies with whether the task runs, then with the replies that it has made.
# The IDs are the moves whose results are still awaited.
follow() {
    local running=no
    process_look "$1/process" "$2"
    if [[ $process_state == running ]] || { [[ $process_state == none ]] && runs_with_lock "$1" "${@:3}"; }; then
        running=yes
    fi
    reply task "$1" "$running"
    each_record "$1/results" reply
    # These come after the results, so that no result is seen without the files that were kept for it.
    refresh_directory "$1"
    each_record "$1/kept" reply
}

# each_record FILE COMMAND: a record that is still being written is left for the next look.
each_record() {
    local fields count
    [[ -e $1 ]] || return 0
    while IFS= read -rd '' count && mapfile -td '' -n "$count" fields && [[ ${fields[-1]-} == end ]]; do
        "$2" "${fields[@]}"
    done <"$1"
}

# runs_with_lock TASK_DIRECTORY ID...: for a task that version 0.1.0 started, perhaps on another host.
runs_with_lock() {
    local id reported=' '
    lock_is_held "$1/lock" && return
    [[ -e $1/results ]] || return
    each_record "$1/results" note_reported
    for id in "${@:2}"; do
        [[ $reported == *" $id "* ]] || { lock_may_be_held "$1"/{lock,results,progress}; return; }
    done
    return 1
}

note_reported() {
    reported+="$2 "
}

# skip TASK_DIRECTORY ID...
skip() {
    local id
    for id in "${@:2}"; do : >"$1/skip.$id"; done
}

# skip_if_taken TASK_DIRECTORY [ID DESTINATION]...: a task that version 0.1.0 started would replace any file. It is told
# to skip those outputs, which then go to a new task. A directory that does not answer is not waited for.
skip_if_taken() {
    local task=$1
    [[ -e $task/results && ! -e $task/process ]] || return 0
    read -rt 1 _ < <(
        exec </dev/null 2>/dev/null
        shift
        while (($#)); do
            [[ ! -e $2 && ! -L $2 ]] || skip "$task" "$1"
            shift 2
        done
    )
}

# remove_parts PARTIAL_FILE...: does not wait for a frozen directory. The files go when it answers.
remove_parts() {
    (($# == 0)) || read -rt 1 _ < <(exec </dev/null 2>/dev/null && exec rm -rf -- "$@")
}

# make_room_for_tasks ATTEMPT_DIRECTORY...: on a full disk no task can start, and so no output can leave it.
# These attempts have run. Their files, with the spare ones in their roots, free about as much as a task needs.
make_room_for_tasks() {
    local each
    for each; do
        [[ ! -e $each/.swif/start || -L $each/.swif ]] ||
            rm -rf -- "$each"/.swif/{run,command,launch,bin,setup,inputs,manifest,peak,alive,batch.log} \
                "${each%/jobs/*/*/*}"/.swif/programs-*/spare
    done
}

# forget TASK_DIRECTORY PARTIAL_FILE...
forget() {
    rm -rf -- "$@"
}
