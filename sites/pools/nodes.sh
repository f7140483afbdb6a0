# Pilots' directories, and the slots that they leave behind. nodes.py and htcondor.py build the calls.

# prepare DIRECTORY SCRIPT SETTINGS TOKEN: replies with what went wrong, if anything did.
prepare() {
    local error
    error=$({
        mkdir -p -- "$1" && printf %s "$2" >"$1/run" && printf %s "$3" >"$1/settings" && umask 077 &&
            { [[ ! $4 ]] || { mkdir -p -- "$1/tokens" && printf '%s\n' "$4" >"$1/tokens/own"; }; }
    } 2>&1) ||
        reply "${error:-$1 cannot be written}"
}

# keep DIRECTORY SECONDS: uses the site's clock, since the pilot compares with that.
keep() {
    touch -d "now + $2 seconds" -- "$1/keep" 2>/dev/null
}

# last_words NAME DIRECTORY: replies with whether it ever ran a job, and with the ends of its output and its logs.
last_words() {
    local file ends=() starters=("$2"/log/StarterLog.slot*) ran=''
    [[ ! -e ${starters[0]} ]] || ran=yes
    for file in output log/MasterLog log/StartLog; do
        ends+=("$(tail -n 10 -- "$2/$file" 2>/dev/null | tail -c 1500 | tr -d '\0')")
    done
    reply "$1" "$ran" "${ends[@]}"
}

# clear_slots NAME
clear_slots() {
    printf 'MyType = "Query"\nTargetType = "Machine"\nRequirements = SwifPilot =?= "%s"\n' "$1" |
        timeout -k 1 10 condor_advertise INVALIDATE_STARTD_ADS - &>/dev/null
}

# clear_own_slots NAME DIRECTORY: with the pilot's token. A user's own may not be allowed to.
clear_own_slots() (
    # shellcheck source=/dev/null
    . "$2/settings" 2>/dev/null && clear_slots "$1"
)

# remove NAME DIRECTORY: replies with NAME once it is gone.
remove() {
    rm -rf --one-file-system -- "$2" 2>/dev/null ||
        { chmod -R u+rwX -- "$2" && rm -rf --one-file-system -- "$2"; } 2>/dev/null
    [[ -e $2 ]] || reply "$1"
}
