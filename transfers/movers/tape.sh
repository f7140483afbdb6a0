# What a task of the tape mover runs, after tape_stubs.sh. tape.py sets COMMAND and LIBRARY, and adds the moves.
# shellcheck disable=SC2154 # resolve and read_stub set their results in variables.

ids=() groups=()
declare -A names files partials sizes sums landed members

# add ID NAME SPOOL_FILE PARTIAL_FILE SIZE MD5
add() {
    ids+=("$1")
    names[$1]=$2 files[$1]=$3 partials[$1]=$4 sizes[$1]=$5 sums[$1]=$6
}

# finish moved|failed|again ID TEXT
finish() {
    reply "$@" end
}

fault() {
    finish failed "$LIBRARY" "$1"
    exit
}

wanted() {
    [[ ! -e skip.$1 ]] || ! finish failed "$1" cancelled
}

resolve_all() {
    local id index=0 given=()
    for id in "${ids[@]}"; do given+=("${names[$id]}"); done
    resolve "${given[@]}" || fault "the tape library's stubs cannot be read in $STUBS"
    for id in "${ids[@]}"; do
        names[$id]=${resolved[index++]}
    done
}

takes_pairs() {
    [[ " ${COMMAND[*]} " == *" {pairs} "* ]]
}

# enlist ID DIRECTORY: the moves that share a directory go to one run of the command.
enlist() {
    [[ ${members[$2]-} ]] || groups+=("$2")
    members[$2]+=" $1"
}

# run_groups jget|jput: runs the command for each group, and settles each of its files.
run_groups() {
    local directory id batch status unexplained blamed
    for directory in "${groups[@]}"; do
        batch=() unexplained='' blamed=''
        for id in ${members[$directory]}; do
            ! wanted "$id" || batch+=("$id")
        done
        ((${#batch[@]})) || continue
        ((${#COMMAND[@]})) || fault "the home site has no $1 command"
        run_command "$1" "$directory" "${batch[@]}"
        status=$?
        for id in "${batch[@]}"; do
            "settle_$1" "$id" && continue
            if complaint_about "$STUBS${names[$id]}" "${landed[$id]-${files[$id]}}"; then
                finish failed "$id" "$complaint"
                blamed=yes
            elif ((status == 0)); then
                finish again "$id" "$1 ended without moving all of /mss${names[$id]}"
            else
                unexplained=yes
            fi
        done
        # One bad file may stop the rest, which get no result and so are tried again without it.
        if [[ $unexplained && ! $blamed ]]; then
            complaint=$(cat output errors | grep -a '^[^[:space:]]' | tail -n 1 | tr -d '\0')
            fault "$1 failed: ${complaint:-exit code $status}"
        fi
    done
}

# run_command jget|jput DIRECTORY ID...
run_command() {
    local id word words=() sources=() pairs=() status
    for id in "${@:3}"; do
        if [[ $1 == jget ]]; then
            pairs+=("$STUBS${names[$id]}" "${landed[$id]}")
        else
            pairs+=("${files[$id]}" "$STUBS${names[$id]}")
        fi
        sources+=("${pairs[-2]}")
    done
    for word in "${COMMAND[@]}"; do
        case $word in
            "{pairs}") words+=("${pairs[@]}") ;;
            "{sources}") words+=("${sources[@]}") ;;
            "{directory}") words+=("$2/") ;;
            *) words+=("$word") ;;
        esac
    done
    # With exec it can only be a program, and none of the functions here.
    (exec -- "${words[@]}") >output 2>errors
    status=$?
    # Standard output may name a file only to say how far it has come.
    { grep -aiE '(^|[[:space:]])(error|fatal|fail(ed|ure))([:[:space:]]|$)' output; cat errors; } >complaints
    return "$status"
}

# complaint_about PATH OTHER_PATH: sets `complaint` to the last error that names either, and not just a longer name.
complaint_about() {
    local line path after=$'[.]?([]:,;)>"\'[:space:]]|$)'
    complaint=
    while IFS= read -r line; do
        for path; do
            [[ ! $line =~ "$path"$after ]] || complaint=$line
        done
    done < <(grep -aF -e "$1" -e "$2" complaints)
    [[ $complaint ]]
}

# has_size FILE SIZE: also sets `stamp`.
has_size() {
    [[ -f $1 ]] && stamp=$(stat -Lc '%s %Y' -- "$1") && [[ ${stamp% *} == "$2" ]]
}

# has_sum FILE MD5: also sets `sum`. Any will do if MD5 is empty.
has_sum() {
    sum=$(md5sum <"$1") && sum=${sum%% *} && [[ ! $2 || $sum == "$2" ]]
}

# read_all LANDING_DIRECTORY
read_all() {
    local id base round
    local -A rounds=()
    landing=$1
    resolve_all
    trap 'rm -rf -- "$landing"' EXIT
    for id in "${ids[@]}"; do
        wanted "$id" || continue
        needs_tape "$id" || continue
        if takes_pairs; then
            round=0 base=/$id
        else
            # Files of one name cannot land in one directory.
            base=/${names[$id]##*/}
            round=${rounds[$base]-0}
            rounds[$base]=$((round + 1))
        fi
        make_directory "$landing/$round"
        landed[$id]=$landing/$round$base
        enlist "$id" "$landing/$round"
    done
    run_groups jget
}

make_directory() {
    [[ -d $1 ]] || error=$(mkdir -p -- "$1" 2>&1) || fault "the spool cannot be written: $error"
}

# needs_tape ID: otherwise it settles the move.
needs_tape() {
    local name=${names[$1]} partial=${partials[$1]}
    if ! read_stub "$name"; then
        finish failed "$1" "$error"
        return 1
    fi
    if [[ $size != "${sizes[$1]}" || $md5 && ${sums[$1]:=$md5} != "$md5" ]]; then
        finish again "$1" "/mss$name has been replaced on tape"
        return 1
    fi
    # An earlier task may have been killed before it could say so.
    if [[ ${sums[$1]} ]] && has_size "${files[$1]}" "$size" && has_sum "${files[$1]}" "${sums[$1]}"; then
        finish moved "$1" "$sum $stamp"
        return 1
    fi
    make_directory "${partial%/*}"
    in_cache "$name" && has_size "$CACHE$name" "$size" || return 0
    if cp -LT --remove-destination -- "$CACHE$name" "$partial" && has_size "$partial" "$size" &&
        has_sum "$partial" "${sums[$1]}"; then
        deliver "$1"
        return 1
    fi
    rm -f -- "$partial"
}

# deliver ID: gives a verified partial file its name.
deliver() {
    local partial=${partials[$1]}
    error=$({ chmod 600 -- "$partial" && sync -- "$partial" && mv -fT -- "$partial" "${files[$1]}"; } 2>&1) ||
        fault "the spool cannot be written: $error"
    finish moved "$1" "$sum $stamp"
}

# settle_jget ID: fails if it is for the command's own words to say what happened.
settle_jget() {
    local file=${landed[$1]}
    has_size "$file" "${sizes[$1]}" || return
    if ! has_sum "$file" "${sums[$1]}"; then
        finish again "$1" "/mss${names[$1]} came from tape with the checksum md5:$sum, not md5:${sums[$1]}"
        return 0
    fi
    error=$(mv -fT -- "$file" "${partials[$1]}" 2>&1) || fault "the spool cannot be written: $error"
    deliver "$1"
}

write_all() {
    local id name
    local -A taken=()
    resolve_all
    for id in "${ids[@]}"; do
        name=${names[$id]}
        # A second file for the same name gets no result, and its next try meets the stub of the first.
        [[ ! $name || ! ${taken[$name]-} ]] || continue
        wanted "$id" || continue
        needs_writing "$id" || continue
        taken[$name]=yes
        if takes_pairs; then
            enlist "$id" "$STUBS"
        elif [[ ${name##*/} == "${files[$id]##*/}" ]]; then
            enlist "$id" "$STUBS${name%/*}"
        else
            finish failed "$id" "jput cannot write ${files[$id]##*/} under the name /mss$name"
        fi
    done
    run_groups jput
}

# needs_writing ID: otherwise it settles the move.
needs_writing() {
    local file=${files[$1]} name=${names[$1]}
    if ! read_stub "$name" && [[ $error != "$NO_SUCH_FILE" ]]; then
        finish failed "$1" "$error${name:+: /mss$name}"
        return 1
    fi
    if [[ $error || ! ${sums[$1]} ]]; then
        if ! has_size "$file" "${sizes[$1]}" || ! has_sum "$file" "${sums[$1]}"; then
            finish again "$1" "$file is gone from the spool, or has changed there"
            return 1
        fi
        sums[$1]=$sum
    fi
    [[ ! $error ]] || return 0
    written "$1" || finish failed "$1" "File already exists on tape: /mss$name"
    return 1
}

# written ID: settles the move if the stub that was read last is that of its file.
written() {
    [[ $size == "${sizes[$1]}" && $md5 == "${sums[$1]}" ]] && finish moved "$1" "$md5 $size $(date +%s)"
}

# settle_jput ID: fails if it is for the command's own words to say what happened.
settle_jput() {
    read_stub "${names[$1]}" || return
    written "$1" && return
    complaint_about "$STUBS${names[$1]}" "${files[$1]}" && return 1
    # Another try could only find the name taken.
    finish failed "$1" "/mss${names[$1]} is on tape as $size bytes with md5:$md5, which is not what was sent"
}
