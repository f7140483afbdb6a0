# Prepares Apptainer's environment, for a pull or for a run.

# prepare_apptainer KEPT_VARIABLE...: sets $apptainer to the program, which some sites have only by its older name.
# Nearly every flag can also be given as a variable, so a user's own would change what runs. Those that stay are the
# site's, and those that say how to sign in to a registry or where to keep files.
prepare_apptainer() {
    local name harmless='TMPDIR|CACHEDIR|CONFIGDIR|CONFIG_FILE|AUTH_?FILE|LIBRARY|NO_?HTTPS|(DOCKER|DOWNLOAD|ENCRYPTION)_.*'
    apptainer=apptainer
    # shellcheck disable=SC2034 # The caller reads it.
    type -P apptainer >/dev/null || ! type -P singularity >/dev/null || apptainer=singularity
    for name in "${!APPTAINER_@}" "${!SINGULARITY_@}"; do
        [[ ${name#*_} =~ ^($harmless)$ || " $* " == *" $name "* ]] || unset "$name"
    done
    unset {APPTAINER,SINGULARITY}_{BIND,BINDPATH,MOUNT,PULLDIR,PULLFOLDER} "${!APPTAINERENV_@}" "${!SINGULARITYENV_@}"
    # It may name a directory that only another host has.
    for name in {APPTAINER,SINGULARITY}_TMPDIR; do
        [[ -d ${!name-} && -w ${!name-} ]] || unset "$name"
    done
}
