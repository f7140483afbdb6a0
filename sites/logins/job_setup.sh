# Runs a site's setup on the compute node, and then its arguments. job_environment.py sets the variables.
# shellcheck disable=SC2154,SC1091,SC2034

swif_command=("$@") swif_first=${PATH%%:*} swif_directory=$PWD
set --
# Only a login shell has the command `module`, unless the job has inherited it.
[[ -z $swif_needs_modules ]] || type module &>/dev/null || . /etc/profile

# shellcheck disable=SC2329 # The trap calls it.
swif_failed() {
    mapfile -t swif_lines <<<"$swif_setup"
    echo "swif: error: the site's setup failed at: ${swif_lines[$1 - swif_line - 1]}" >&2
    exit 13
}
# Failures inside a file that the setup sources are ignored, since they may be by design.
swif_depth=${#BASH_SOURCE[@]}
trap '((${#BASH_SOURCE[@]} > swif_depth)) || swif_failed $LINENO' ERR
eval $'swif_line=$LINENO\n'"$swif_setup"
trap - ERR

cd -- "$swif_directory" || exit 13
[[ $PATH == "$swif_first":* ]] || PATH=$swif_first:$PATH
exec "${swif_command[@]}"
