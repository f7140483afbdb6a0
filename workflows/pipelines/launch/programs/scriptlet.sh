# Runs its arguments as a scriptlet. environment.py sets the variables.
# shellcheck disable=SC2154

ln -sfT effects .swif/results || exit 13
exec env -- "${variables[@]}" "PATH=$PATH:$servers_python" "PYTHONPATH=$PWD/.swif" "$@"
