# Runs its arguments as a job of a pipeline. launch.py sets the variables.
# shellcheck disable=SC2154

ln -sfT -- "$summary" .swif/results || exit 13
[[ -z $log_link ]] || ln -sfT -- "$log" "$log_link"
[[ -z $working_directory ]] || { mkdir -p -- "$working_directory" && cd -- "$working_directory"; } || exit 13
# Wherever it works, the file that the job writes by its bare name must be that same one.
[[ pipeline_summary -ef $summary || ! -w . ]] || ln -sfT -- "$summary" pipeline_summary || exit 13

# As functions too, for a script that sets a PATH of its own.
for name in pipelineSet pipelineCreateStream; do
    eval "$name() { $(printf %q "$programs/$name") \"\$@\"; }"
    export -f "${name?}"
done
exec env -- "${variables[@]}" "$@"
