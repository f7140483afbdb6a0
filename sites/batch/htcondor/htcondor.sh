# Submitting to HTCondor and reading its event logs, with commands.sh. __init__.py builds the calls.
# shellcheck disable=SC2154

# forget_settings PREFIX...: unsets the variables for those of HTCondor's settings, which it reads in any case.
forget_settings() {
    local name prefix
    for name in "${!_@}"; do
        for prefix; do
            [[ ${name^^} != "_CONDOR_$prefix"* ]] || unset "$name"
        done
    done
}

# forget_submit_settings: the settings that find HTCondor and sign in to it are kept.
forget_submit_settings() {
    forget_settings SUBMIT_ SYSTEM_SUBMIT_ APPEND_ JOB_DEFAULT_ DEFAULT_RANK
    # A factory's jobs are in no listing until the schedd has made them. No configuration file overrides a variable.
    export _CONDOR_SUBMIT_FACTORY_JOBS_BY_DEFAULT=false
}

# query_at ADDRESS COMMAND ARGUMENT...: as `query`, of the schedd at that address. condor_q has no flag for this.
query_at() {
    forget_settings SCHEDD_
    export _CONDOR_SCHEDD_{HOST,NAME}='' _CONDOR_SCHEDD_ADDRESS_FILE=/dev/fd/3 _CONDOR_SCHEDD_DAEMON_AD_FILE=/dev/null
    query "${@:2}" 3<<<"$1"
}

# submit SECONDS DESCRIPTION SCRIPT_SUBMIT [NUMBER EVENTS PAPERWORK SUBMIT_FILE]...
# The jobs that have paperwork follow, each with its number in the batch.
submit() {
    local jobs=("${@:4}") index printed
    for ((index = 0; index < ${#jobs[@]}; index += 4)); do
        leave "${jobs[index + 2]}" script.submit "$3" submitFile "${jobs[index + 3]}" execution.log ''
        ln -sfT -- "${jobs[index + 2]}/execution.log" "${jobs[index + 1]}" 2>/dev/null
    done
    capture "$1" condor_submit -terse - <<<"$2"
    for ((index = 0; index < ${#jobs[@]}; index += 4)); do
        printed=$answer
        if [[ $answer =~ ([0-9]+)\.0\ -\ [0-9.]+ ]]; then
            printed="${BASH_REMATCH[1]}.${jobs[index]} - ${BASH_REMATCH[1]}.${jobs[index]}"
        fi
        leave "${jobs[index + 2]}" stdout.submit "$printed" stderr.submit "$errors"
    done
    reply "$status" "$answer" "$errors"
}

# events LOG MARKER: replies with the log, or its end if it is long, and with whether the marker is there.
events() {
    local text='' most=64000 marked=''
    [[ ! -f $1 ]] || read -rN $most text <"$1"
    ((${#text} < most)) || text=$(tail -c $most -- "$1" | tr -d '\0')
    [[ ! -e $2 ]] || marked=yes
    reply "$text" "$marked"
}
