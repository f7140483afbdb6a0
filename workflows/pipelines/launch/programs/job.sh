# Runs its arguments as a job of a pipeline. environment.py sets the variables.
# shellcheck disable=SC2154

ln -sfT -- "$summary" .swif/results || exit 13
[[ -z $log_link ]] || ln -sfT -- "$log" "$log_link"
[[ -z $working_directory ]] || { mkdir -p -- "$working_directory" && cd -- "$working_directory"; } || exit 13
# In any working directory, a write to pipeline_summary must reach the attempt's summary file.
[[ pipeline_summary -ef $summary || ! -w . ]] || ln -sfT -- "$summary" pipeline_summary || exit 13

# The programs are exported as functions too, for a script that sets its own PATH.
for name in pipelineSet pipelineCreateStream; do
    eval "$name() { $(printf %q "$programs/$name") \"\$@\"; }"
    export -f "${name?}"
done
exec env -- "${variables[@]}" "$@"
