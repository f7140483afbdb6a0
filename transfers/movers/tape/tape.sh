# The script of a tape task, after stubs.sh. mover.py sets COMMAND and LIBRARY, and adds the moves.
# shellcheck disable=SC2154 # resolve and read_stub set their results in variables.

# Checking files together saves processes, but the first of many large files should be reported soon.
FILES_PER_CHECK=20

ids=() groups=()
declare -A names files sizes sums landed members rounds taken stamp_of sum_of

# add ID NAME SPOOL_FILE SIZE MD5
add() {
    ids+=("$1")
    names[$1]=$2 files[$1]=$3 sizes[$1]=$4 sums[$1]=$5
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

# in_slices FUNCTION ID...
in_slices() {
    local first all=("${@:2}")
    for ((first = 0; first < ${#all[@]}; first += FILES_PER_CHECK)); do
        "$1" "${all[@]:first:FILES_PER_CHECK}"
    done
}

# measure FILE...: sets stamp_of and sum_of for each that is there.
measure() {
    local path record there=()
    for path; do
        stamp_of[$path]='' sum_of[$path]=''
        [[ ! -f $path ]] || there+=("$path")
    done
    ((${#there[@]})) || return 0
    # With exec, no second process is needed. A failed fork would look like a damaged file.
    while IFS= read -rd '' record && IFS= read -rd '' path; do
        stamp_of[$path]=$record
    done < <(exec stat -L --printf '%s %Y\0%n\0' -- "${there[@]}")
    while IFS= read -rd '' record; do
        sum_of[${record:34}]=${record:0:32}
    done < <(exec md5sum -z -- "${there[@]}")
}

# has_size ID MEASURED_FILE
has_size() {
    [[ ${stamp_of[$2]% *} == "${sizes[$1]}" ]]
}

# is_sound ID MEASURED_FILE: checks the size, and the checksum if the move has one.
is_sound() {
    has_size "$1" "$2" && [[ ${sum_of[$2]} && ${sum_of[$2]} == "${sums[$1]:-${sum_of[$2]}}" ]]
}

takes_pairs() {
    [[ " ${COMMAND[*]} " == *" {pairs} "* ]]
}

# enlist ID DIRECTORY: the moves that share a directory go to one run of the command.
enlist() {
    [[ ${members[$2]-} ]] || groups+=("$2")
    members[$2]+=" $1"
}

# run_groups jget|jput
run_groups() {
    local directory busy=''
    for directory in "${groups[@]}"; do
        # shellcheck disable=SC2086 # They are numbers.
        run_group "$1" "$directory" ${members[$directory]}
    done
    [[ ! $busy ]] || fault "jput waits for an earlier request to end: $busy"
}

# run_group jget|jput DIRECTORY ID...: runs the command, and settles each of its files.
run_group() {
    local id batch=() unsettled=() unexplained=() status blamed=''
    for id in "${@:3}"; do
        ! wanted "$id" || batch+=("$id")
    done
    ((${#batch[@]})) || return 0
    ((${#COMMAND[@]})) || fault "the home site has no $1 command"
    run_command "$1" "$2" "${batch[@]}"
    status=$?
    in_slices "settle_$1" "${batch[@]}"
    for id in "${unsettled[@]}"; do
        if "blame_$1" "$id"; then
            blamed=yes
        elif ((status == 0)); then
            finish again "$id" "$1 ended without moving all of /mss${names[$id]}"
        else
            unexplained+=("$id")
        fi
    done
    if [[ ${unexplained[*]} && ! $blamed ]]; then
        complaint=$(cat output errors | grep -a '^[^[:space:]]' | tail -n 1 | tr -d '\0')
        fault "$1 failed: ${complaint:-exit code $status}"
    fi
    # The library refuses a whole request for one bad file, so writes are run again without it. Reads get no result, and
    # so go to a new task with new destinations.
    [[ $1 == jget ]] || run_group "$1" "$2" "${unexplained[@]}"
}

# run_command jget|jput DIRECTORY ID...
run_command() {
    local id word words=() sources=() pairs=() status
    for id in "${@:3}"; do
        if [[ $1 == jget ]]; then
            pairs+=("$STUBS${names[$id]}" "${landed[$id]}")
        else
            # jput takes the stub's directory, which it makes. The slash keeps it from taking that for the stub.
            pairs+=("${files[$id]}" "$STUBS${names[$id]%/*}/")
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
    # With exec, the command can only be a program, and not one of these functions.
    (exec -- "${words[@]}") >output 2>errors
    status=$?
    # Standard output may name a file only to say how far it has come.
    { grep -aiE '(^|[[:space:]])(error|fatal|fail(ed|ure))([:[:space:]]|$)' output; cat errors; } >complaints
    complaints=$(tr -d '\0' <complaints)
    return "$status"
}

# complaint_about PATH OTHER_PATH: sets `complaint` to the last error that names either, and not just a longer name.
complaint_about() {
    local line path after=$'[.]?([]:,;)>"\'[:space:]]|$)'
    complaint=
    [[ $complaints == *"$1"* || $complaints == *"$2"* ]] || return
    while IFS= read -r line; do
        for path; do
            [[ ! $line =~ "$path"$after ]] || complaint=$line
        done
    done < <(grep -aF -e "$1" -e "$2" complaints)
    [[ $complaint ]]
}

# in_spool COMMAND...
in_spool() {
    local error
    error=$(exec "$@" 2>&1) || fault "the spool cannot be written: $error"
}

make_directory() {
    [[ -d $1 ]] || in_spool mkdir -p -- "$1"
}

# read_all LANDING_DIRECTORY: files stay there until they are verified.
read_all() {
    landing=$1
    resolve_all
    trap 'rm -rf -- "$landing"' EXIT
    in_slices start_reads "${ids[@]}"
    run_groups jget
}

# start_reads ID...: settles those that need no tape, and enlists the rest.
start_reads() {
    local id open=() copies=() good=()
    for id; do
        wanted "$id" || continue
        is_on_tape "$id" || continue
        open+=("$id")
        landed[$id]=$landing/$id
        if [[ -f ${files[$id]} && ${sums[$id]} ]]; then
            # An earlier task may have been killed before it could report this.
            landed[$id]=${files[$id]}
        elif in_cache "${names[$id]}"; then
            make_directory "$landing"
            cp -LT -- "$CACHE${names[$id]}" "${landed[$id]}"
        fi
        copies+=("${landed[$id]}")
    done
    measure "${copies[@]}"
    for id in "${open[@]}"; do
        if is_sound "$id" "${landed[$id]}"; then
            good+=("$id")
        else
            [[ ! -e ${landed[$id]} ]] || rm -f -- "${landed[$id]}"
            enlist_read "$id"
        fi
    done
    deliver "${good[@]}"
}

# is_on_tape ID: if the file is gone from tape or was replaced, reports that and fails.
is_on_tape() {
    if ! read_stub "${names[$1]}"; then
        finish failed "$1" "$error"
        return 1
    elif [[ $size != "${sizes[$1]}" || $md5 && ${sums[$1]:=$md5} != "$md5" ]]; then
        finish again "$1" "/mss${names[$1]} has been replaced on tape"
        return 1
    fi
}

enlist_read() {
    local round=0 base=/$1
    if ! takes_pairs; then
        # Files of one name cannot land in one directory.
        base=/${names[$1]##*/}
        round=${rounds[$base]-0}
        rounds[$base]=$((round + 1))
    fi
    make_directory "$landing/tape-$round"
    landed[$1]=$landing/tape-$round$base
    enlist "$1" "$landing/tape-$round"
}

# deliver ID...: gives verified files their names.
deliver() {
    local id file verified=()
    (($#)) || return 0
    for id; do verified+=("${landed[$id]}"); done
    in_spool chmod 600 -- "${verified[@]}"
    in_spool sync -- "${verified[@]}"
    for id; do
        file=${landed[$id]}
        make_directory "${files[$id]%/*}"
        [[ $file == "${files[$id]}" ]] || in_spool mv -fT -- "$file" "${files[$id]}"
        finish moved "$id" "${sum_of[$file]} ${stamp_of[$file]}"
    done
}

# settle_jget ID...: delivers the good files, and adds those that did not arrive whole to `unsettled`.
settle_jget() {
    local id file copies=() good=()
    for id; do copies+=("${landed[$id]}"); done
    measure "${copies[@]}"
    for id; do
        file=${landed[$id]}
        if is_sound "$id" "$file"; then
            good+=("$id")
        elif has_size "$id" "$file"; then
            finish again "$id" "/mss${names[$id]} came from tape with the checksum md5:${sum_of[$file]}, not md5:${sums[$id]}"
        else
            unsettled+=("$id")
        fi
    done
    deliver "${good[@]}"
}

# blame_jget ID: fails the move if an error names its file.
blame_jget() {
    complaint_about "$STUBS${names[$1]}" "${landed[$1]}" && finish failed "$1" "$complaint"
}

write_all() {
    resolve_all
    in_slices start_writes "${ids[@]}"
    run_groups jput
}

# start_writes ID...: settles those that need no tape, and enlists the rest.
start_writes() {
    local id name named sources=()
    for id; do sources+=("${files[$id]}"); done
    measure "${sources[@]}"
    for id; do
        name=${names[$id]}
        # A second file for the same name gets no result, and its next try meets the stub of the first.
        [[ ! $name || ! ${taken[$name]-} ]] || continue
        wanted "$id" || continue
        needs_writing "$id" || continue
        taken[$name]=yes
        # A stub is named after its file, whose directory in the spool holds nothing else.
        named=${files[$id]%/*}/${name##*/}
        [[ $named == "${files[$id]}" ]] || in_spool ln -fT -- "${files[$id]}" "$named"
        files[$id]=$named
        if takes_pairs; then
            enlist "$id" "$STUBS"
        else
            enlist "$id" "$STUBS${name%/*}"
        fi
    done
}

# needs_writing ID: if the file is on tape already or cannot be written, reports its result and fails.
needs_writing() {
    local file=${files[$1]} name=${names[$1]}
    if ! read_stub "$name" && [[ $error != "$NO_SUCH_FILE" ]]; then
        finish failed "$1" "$error${name:+: /mss$name}"
        return 1
    fi
    if [[ $error || ! ${sums[$1]} ]]; then
        if ! is_sound "$1" "$file"; then
            finish again "$1" "$file is gone from the spool, or has changed there"
            return 1
        fi
        sums[$1]=${sum_of[$file]}
    fi
    [[ ! $error ]] || return 0
    written "$1" || finish failed "$1" "File already exists on tape: /mss$name"
    return 1
}

# written ID: reports the move as done if the stub that was read last matches its file.
written() {
    local now
    printf -v now '%(%s)T' -1
    [[ $size == "${sizes[$1]}" && $md5 == "${sums[$1]}" ]] && finish moved "$1" "$md5 $size $now"
}

# settle_jput ID...: as settle_jget.
settle_jput() {
    local id
    for id; do
        if ! read_stub "${names[$id]}"; then
            unsettled+=("$id")
        elif written "$id"; then
            continue
        elif complaint_about "$STUBS${names[$id]}" "${files[$id]}"; then
            unsettled+=("$id")
        else
            # Another try could only find the name taken.
            finish failed "$id" "/mss${names[$id]} is on tape as $size bytes with md5:$md5, which is not what was sent"
        fi
    done
}

# blame_jput ID: as blame_jget, but a file that another request is writing gets no result and sets `busy`.
blame_jput() {
    local stub=$STUBS${names[$1]} words
    if ! complaint_about "$stub" "${files[$1]}"; then
        is_forbidden "${stub%/*}" || return
    elif [[ ! -e $stub ]]; then
        # A request outlives a jput that was killed. The stub appears only when it is done.
        words=${complaint//"$stub"/} words=${words//"${files[$1]}"/}
        if [[ ${words,,} =~ already|another|pending ]]; then
            busy=$complaint
            return
        fi
    fi
    finish failed "$1" "$complaint"
}

# is_forbidden DIRECTORY: whether an error denies the right to write there, or in the nearest one above that exists.
is_forbidden() {
    local directory=$1
    until complaint_about "$directory" "$directory/" && [[ ${complaint,,} =~ permission|denied|privilege ]]; do
        [[ $directory && ! -d $directory ]] || return
        directory=${directory%/*}
    done
}
