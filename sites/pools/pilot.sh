# What Slurm runs on a rented node: an HTCondor worker, and a watcher that ends it. pilot.py sets the variables.
# shellcheck disable=SC2154

say() { printf 'swif: %s\n' "$1" >&2; }

give_up() {
    say "$1"
    exit 13
}

changed_at() { stat -c %Y -- "$1" 2>/dev/null || echo 0; }

# Each job has a directory in execute/, so that changes whenever one starts or ends.
# While the server wants the node kept, it sets the time of `keep` ahead.
is_idle() {
    local jobs=(execute/*/) patience=$idle_secs
    [[ ! -e ${jobs[0]} ]] || return 1
    compgen -G 'log/StarterLog.slot*' >/dev/null || patience=$first_job_secs
    ((now > $(changed_at execute) + patience && now > $(changed_at keep) + idle_secs))
}

# TERM lets running jobs finish, and starts no more. QUIT evicts them, so that they run again elsewhere.
watch() {
    local now draining=''
    while sleep 2 && kill -0 $$ 2>/dev/null; do
        printf -v now '%(%s)T' -1
        if ((now >= evicts_at)); then
            say "its wall time is up"
            kill -QUIT $$
            return
        elif [[ $draining ]]; then
            continue
        elif [[ ! -e settings ]] || ((now >= closes_at)) || is_idle; then
            say "it has no more work, and leaves"
            kill -TERM $$
            draining=yes
        fi
    done
}

# Prints the name by which the collector would know a worker with these settings.
known_as() {
    local output
    output=$(PATH=$PATH:${program%/*}/../bin timeout 20 "${become[@]}" condor_ping -type COLLECTOR ADVERTISE_STARTD 2>&1)
    [[ ! $output =~ succeeded\ as\ ([^@ ]+)@ ]] || echo "${BASH_REMATCH[1]}"
}

# Jobs go only to a worker that has joined as their owner. The token that the schedd gave is tried first, and then
# whatever the pool's settings give. The choice is added to `settings`, with which a dead node's slots are cleared.
choose_token() {
    local own='' name
    [[ ! -s tokens/own ]] || printf -v own 'export _CONDOR_%s=%q\n' SEC_CLIENT_AUTHENTICATION_METHODS 'IDTOKENS, FS' \
        SEC_TOKEN_DIRECTORY "$directory/tokens" SEC_TOKEN_SYSTEM_DIRECTORY "$directory/tokens"
    if [[ ! $own || $(eval "$own" && known_as) != "$owner" ]]; then
        name=$(known_as)
        [[ $name != "$owner" ]] || return 0
        [[ ! $name ]] || give_up "it cannot join HTCondor as $owner, only as $name; the collector has to allow $owner to advertise"
        [[ ! $own ]] || say "it cannot yet join HTCondor as $owner; the collector is down, or does not allow $owner to advertise"
    fi
    printf %s "$own" >>settings
    eval "$own"
}

# The server has given up on a pilot whose directory is gone.
cd -- "$directory" 2>/dev/null || give_up "$directory is gone, or $HOSTNAME does not see it"
# shellcheck source=/dev/null
. ./settings || give_up "its settings cannot be read"
[[ -z ${CONDOR_CONFIG-} || -r $CONDOR_CONFIG ]] || give_up "$HOSTNAME cannot read the configuration $CONDOR_CONFIG"
program=$(type -P -- "$master") && [[ -x $program ]] || give_up "$master is not found on $HOSTNAME; set the pool's master"
mkdir -p log spool execute || give_up "$directory cannot be written"

printf -v started_at '%(%s)T' -1
ends_at=$((started_at + wall_secs))
((${SLURM_JOB_END_TIME:-$ends_at} >= ends_at)) || ends_at=$SLURM_JOB_END_TIME
closes_at=$((ends_at - margin_secs)) evicts_at=$((ends_at - margin_secs / 2))
export _CONDOR_SwifClosesAt=$closes_at _CONDOR_PilotId="\"$SLURM_JOB_ID\""

if ((gpus)); then
    devices=${CUDA_VISIBLE_DEVICES:-$(seq -s , 0 $((gpus - 1)))}
    # Without the last comma, a lone device's number would be read as a count.
    _CONDOR_MACHINE_RESOURCE_GPUs=$(cut -d , -f "1-$gpus" <<<"$devices"),
    export _CONDOR_MACHINE_RESOURCE_GPUs
fi

# HTCondor runs no job as root. Where it takes root's jobs at all, they belong to the user of CONDOR_IDS.
become=()
if ((EUID == 0)); then
    ids=$(condor_config_val CONDOR_IDS 2>/dev/null) || give_up "HTCondor runs no jobs for root; use another login"
    chown -- "${ids/./:}" log spool execute
    [[ ! -d tokens ]] || chown -R -- "${ids/./:}" tokens
    become=(setpriv --reuid "${ids%.*}" --regid "${ids#*.}" --clear-groups)
fi
choose_token

watch &
# With exec, Slurm's signals reach the master, and the job ends when it does.
exec "${become[@]}" "$program" -f
