# What the testbed's scripts share. Each daemon has a pid file in $DIR/run.
umask 022
PATH=$PATH:/usr/sbin:/sbin

die() { echo "${0##*/}: $*" >&2; exit 1; }

# wait_for SECONDS COMMAND...: poll until COMMAND succeeds.
wait_for() {
    local deadline=$((SECONDS + $1)); shift
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}

listening() { (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# A pid file holds "PID START_TIME", so that a recycled pid is never signalled.
start_time() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }'; }

running() {
    local pid started
    [[ -s $DIR/run/$1.pid ]] && read -r pid started <"$DIR/run/$1.pid" &&
        [[ -n $started && $(start_time "$pid") == "$started" ]]
}
stopped() { ! running "$1"; }

descendants() {
    local child
    for child in $(ps -o pid= --ppid "$1"); do
        descendants "$child"
        echo "$child"
    done
}
