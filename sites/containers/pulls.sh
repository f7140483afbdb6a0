# Looks for images, and pulls them. pulls.py sets the variables, builds the calls and reads the replies.
# shellcheck disable=SC2154
#
# An IMAGE is four words: RUNTIME LOCATION URI PATH. Each of its pulls is a process of sites/shells/detached.sh, with a
# numbered record beside the image. A pull may take the next number only once the one before is over, so only one runs,
# however many hosts and jobs want the image.
#
# RECORDS is a directory of the login's own, for one image's pulls:
#   token    who started the last pull, and how many times
#   log      what the tool printed
#   failed   the last pull ended, and without an image. It holds that pull's number
#   renewed  the tokens for which the image has been pulled afresh

stamp() {
    stat -Lc '%s %.9Y' -- "$1" 2>/dev/null
}

# locate IMAGE: sets $located to the same four words, with the shared file as the LOCATION if that is to be used.
locate() {
    local image=$2
    [[ $1 != apptainer || $4 ]] || choose_image "$2"
    located=("$1" "$image" "$3" "$4")
}

# is_there IMAGE
is_there() {
    if [[ $1 == shifter ]]; then
        [[ $(timeout 20 shifterimg lookup "$2" 2>/dev/null </dev/null) =~ ^[0-9a-f]+$ ]]
    elif [[ $3 && $4 ]]; then
        # An image that was made from an archive is stale once the archive changes.
        [[ -s $2 && -f $2.from && $(<"$2.from") == "$(stamp "$4")" ]]
    else
        [[ -r $2 && (-s $2 || -d $2) ]]
    fi
}

# find_latest RECORDS IMAGE: sets $pulls to the prefix of the records' names, and $latest to the highest number.
# Succeeds if that pull runs.
find_latest() {
    local path
    pulls=${3%/*}/.${3##*/}.pull- latest=0
    [[ $2 != shifter ]] || pulls=$1/pull-
    refresh_directory "${pulls%/*}"
    for path in "$pulls"*; do
        [[ ! ${path#"$pulls"} =~ ^[1-9][0-9]{0,8} ]] || ((BASH_REMATCH[0] <= latest)) || latest=${BASH_REMATCH[0]}
    done
    process_look "$pulls$latest"
    refresh_directory "$1"
    [[ $process_state == running ]] || lock_is_held "$1/lock"
}

# look NAME TOKEN RECORDS IMAGE: replies with the name, a state, and for a failure the reason.
look() {
    local name=$1 token=$2 records=$3 starter='' starts=0 running='' located full
    locate "${@:4}"
    set -- "${located[@]}"
    # This comes first: once the pull is over, the image or the failure is there to be seen.
    [[ ! $3 ]] || ! find_latest "$records" "$@" || running=yes
    [[ ! -f $records/token ]] || read -r starter starts <"$records/token"
    if is_there "$@"; then
        reply "$name" present ''
    elif [[ $4 && ! -r $4 ]]; then
        reply "$name" failed "$4 is missing at $site, or cannot be read"
    elif [[ ! $3 ]]; then
        reply "$name" failed "$4 is empty"
    elif [[ $running ]]; then
        reply "$name" pulling ''
    elif [[ $1 != shifter ]] && ! has_runtime "$1"; then
        reply "$name" left_to_node ''
    elif [[ -e $records/failed ]] && full=$(grep -aiE -m 1 'no space left on device|disk quota exceeded' "$records/log"); then
        # A pull that found the disk full is made again after five minutes.
        if [[ $(find "$records/failed" -mmin -5) ]]; then reply "$name" held "$full"; else reply "$name" absent ''; fi
    else
        reply_if_failed "$name" "$token" "$records" || reply "$name" absent ''
    fi
}

# reply_if_failed NAME TOKEN RECORDS: succeeds if the token's own pull has failed, or was killed too often.
reply_if_failed() {
    [[ $2 && $starter == "$2" ]] || return
    if [[ -e $3/failed ]]; then
        reply "$1" failed "$(tail -c 4000 -- "$3/log" | tr -d '\0')"
    else
        ((starts >= 3)) && reply "$1" failed "its pull was killed $starts times"
    fi
}

has_runtime() {
    type -P "$1" >/dev/null || { [[ $1 == apptainer ]] && type -P singularity >/dev/null; }
}

# start NAME TOKEN RECORDS IMAGE: replies in the same way.
start() {
    local error located
    locate "${@:4}"
    set -- "${@:1:3}" "${located[@]}"
    if ! error=$(try_runtime "$4" 2>&1 >/dev/null); then
        reply "$1" held "${error:-$4 does not work}"
    elif find_latest "${@:3}" || error=$(start_next "${@:2}") || { [[ ! ${afresh-} ]] && is_there "${@:4}"; }; then
        reply "$1" pulling ''
    elif is_host_fault "$error"; then
        reply "$1" held "$error"
    else
        reply "$1" failed "$error"
    fi
}

# renew NAME TOKEN RECORDS IMAGE: as look and start, for an image that is to be pulled even if it is there.
renew() {
    local records=$3 afresh=yes starter='' starts=0 running='' located
    # Anyone but the owner gets a copy of their own, which is newer than the shared one.
    find_publisher
    # shellcheck disable=SC2034 # choose_image reads it.
    may_publish || local shared=''
    locate "${@:4}"
    ! find_latest "$records" "${located[@]}" || running=yes
    [[ ! -f $records/token ]] || read -r starter starts <"$records/token"
    if grep -sqxFe "$2" "$records/renewed"; then
        reply "$1" present ''
    elif [[ $running ]]; then
        reply "$1" pulling ''
    elif [[ $4 != shifter ]] && ! has_runtime "$4"; then
        # Only a job can pull the image, and a job does so only if it is missing.
        if [[ ! -e ${located[1]} ]] || set_aside "${located[1]}"; then
            reply "$1" left_to_node ''
        else
            reply "$1" failed "${located[1]} cannot be renamed"
        fi
    else
        reply_if_failed "$@" || start "$@"
    fi
}

# set_aside LOCATION: jobs on other hosts may be running it, so it is kept until the next one is replaced.
set_aside() {
    local previous=${1%/*}/.${1##*/}.previous
    chmod -R u+rwX -- "$previous" 2>/dev/null
    rm -rf --one-file-system -- "$previous" && mv -T -- "$1" "$previous"
}

# try_runtime RUNTIME: changes nothing, and succeeds if it is installed well.
try_runtime() {
    case $1 in
        apptainer) prepare_apptainer "${kept[@]}" && timeout 15 "$apptainer" --version ;;
        podman-hpc) timeout 15 podman-hpc --help >/dev/null && echo podman-hpc answered ;;
        shifter) timeout 15 shifterimg images >/dev/null && echo 'its image gateway answered' ;;
    esac </dev/null
}

# check_runtime RUNTIME: for a site's test. Replies with an exit code, and with what the runtime printed.
check_runtime() {
    local output=''
    if [[ $1 == shifter ]] || has_runtime "$1"; then
        output=$(try_runtime "$1" 2>&1)
    fi
    reply "$?" "$output"
}

# start_next TOKEN RECORDS IMAGE: after find_latest. Prints what went wrong.
start_next() (
    exec 2>&1
    mkdir -p -- "$2" "${pulls%/*}" || exit
    [[ -w ${pulls%/*} ]] || { echo "it is not in ${pulls%/*}, where $(id -un) may not write" && exit 1; }
    # Other users who share the directory read the record.
    umask 022
    process_start "$pulls$((latest + 1))" "$2/log" bash -c "$(declare -p hours kept pulls digests) afresh=${afresh-}
        $(declare -f pull pull_into_place pull_with_{apptainer,podman} prepare_apptainer is_there stamp)
        $(declare -f set_aside image_digest file_digest)
        pull \"\$@\"" swif $((latest + 1)) "$@"
)

# pull NUMBER TOKEN RECORDS IMAGE: runs detached.
pull() {
    local number=$1 token=$2 starter='' starts=0 status
    cd -- "$3" || return
    shift 3
    [[ ! -f token ]] || read -r starter starts <token
    [[ $starter == "$token" ]] || starts=0
    rm -f failed && : >log && echo "$token $((starts + 1))" >token
    if [[ $1 == shifter ]]; then
        timeout -k 10 "${hours}h" shifterimg pull "$2" && ! grep -qa FAILURE log
    elif [[ $afresh ]] || ! is_there "$@"; then
        pull_into_place "$@"
    fi
    status=$?
    ((status != 124)) || echo "FATAL: the pull took more than $hours hours"
    # The exit code is not enough: shifterimg's is 0 after a failure.
    if is_there "$@" && [[ ! $afresh || $status == 0 ]]; then
        image_digest "$1" "$2" >/dev/null
        [[ ! $afresh ]] || echo "$token" >>renewed
        rm -f -- token log "$pulls"*
    else
        [[ -s log ]] || echo 'the pull ended without a message'
        echo "$number" >failed
    fi
}

# pull_into_place IMAGE: each pull has directories of its own, so one that was only frozen spoils no other.
pull_into_place() {
    local file=$2 archive=$4 hidden=${2%/*}/.${2##*/} part unpacked from status
    # Remove what killed pulls have left.
    chmod -R u+rwX unpacked* 2>/dev/null
    rm -rf --one-file-system -- unpacked* "$hidden".part-* 2>/dev/null
    part=$(mktemp -d -- "$hidden.part-XXXXXXXX") && unpacked=$(mktemp -d -- "$PWD/unpacked-XXXXXXXX") || return
    from=$(stamp "$archive")
    "pull_with_${1%-hpc}" "$3" "$part/image" "$unpacked" &&
        { [[ ! $afresh || ! -e $file ]] || set_aside "$file"; } && mv -fT -- "$part/image" "$file" &&
        { [[ ! $archive ]] || printf %s "$from" >"$file.from"; }
    status=$?
    chmod -R u+rwX "$unpacked"
    rm -rf --one-file-system -- "$unpacked" "$part"
    return "$status"
}

# pull_with_apptainer URI FILE TEMPORARY_DIRECTORY
pull_with_apptainer() {
    prepare_apptainer "${kept[@]}"
    # Apptainer's cache would keep every layer in the user's home, and the host's /tmp may be small.
    local temporary=${APPTAINER_TMPDIR:-${SINGULARITY_TMPDIR:-$3}}
    APPTAINER_TMPDIR=$temporary SINGULARITY_TMPDIR=$temporary \
        timeout -k 10 "${hours}h" "$apptainer" pull --disable-cache "$2" "$1" && chmod 644 -- "$2" && sync -- "$2"
}

# pull_with_podman URI STORE: podman-hpc pulls into a store on this host, and squashes a copy into one that others see.
pull_with_podman() {
    timeout -k 10 "${hours}h" podman-hpc --squash-dir "$2" pull "$1" || return
    # It exits 0 even if squashing has failed. Its last step is to list the image.
    [[ $(<"$2/overlay-images/images.json") == *'"id"'* ]] && sync -- "$2"/overlay/l/*.squash
}

# pull_on_node NAME RECORDS IMAGE: for a job, whose image is missing if the login host has no runtime, or after a purge.
pull_on_node() {
    local name=$1 records=$2 awaited=0 starts=0 failed error='' located
    locate "${@:3}"
    set -- "${located[@]}"
    # The nodes need not see an archive that was converted on the login host.
    [[ ! $4 || -r $4 || ! -s $2 ]] || return 0
    until is_there "$@"; do
        failed=''
        if find_latest "$records" "$@"; then
            awaited=$latest
            # The pauses grow, since a thousand jobs may be waiting.
            sleep "$((SECONDS < 100 ? SECONDS + 1 : 100))e-1"
        elif is_there "$@"; then
            break
        elif ((awaited)) && [[ -f $records/failed ]] && read -r failed <"$records/failed" && [[ $failed == "$awaited" ]]; then
            error=$(tail -c 4000 -- "$records/log" | tr -d '\0')
        elif ! has_runtime "$1"; then
            error="$1 is not on PATH on $HOSTNAME; the site's setup or env has to put it there"
        elif ((starts++ == 3)); then
            error='its pull was killed 3 times'
        else
            awaited=$((latest + 1))
            error=$(start_next node "$records" "$@") || ! is_there "$@" || error=''
        fi
        if [[ $error ]]; then
            printf '%s\n' "$error" "swif: the image $name could not be had, so nothing was run" >&2
            return 1
        fi
    done
}
