"""An attempt's directory at its site: how it is made, the wrapper that runs in it, and what is read back from it.

$SWIF_DIR/jobs/<user>/<job>/<attempt>/   the job's working directory, unless the site has a scratch directory
    __swif_outfiles__                    the outputs that `swif2 output` added: LOCAL, REMOTE and where it was run
    .swif/swif2                          that command, for nodes without Swif
    .swif/bin/                           the job's own programs, if it has any, such as swif-container; and swif2
    .swif/run, .swif/command             sets the variables and runs the wrapper; the user's command
    .swif/start, .swif/end               the wrapper's records; the first is also its lock
    .swif/alive, .swif/stop              the heartbeat, and the request to stop a job that the batch system has lost
    .swif/inputs                         the staged copies that the job needs
    .swif/setup                          runs the site's setup, if it has one
    .swif/manifest                       the outputs as the compute node saw them
    .swif/launch, .swif/results          a plug-in's launcher for the command, and the results for the plug-in
    .swif/checked                        the exit code of the job's check, which .swif/launch runs
    .swif/direct.*                       the state of an attempt that runs outside the batch system
    .swif/peak                           the most memory and the CPU time that the job was seen to use
    .swif/terminated                     the wrapper was sent SIGTERM, so the exit code may not be the job's own
    .swif/events                         HTCondor's event log
    .swif/batch.log                      the batch system's own messages
$SWIF_DIR/.swif/news-<login>/<attempt>.start, .end   markers, so that one listing finds every new record
$SWIF_DIR/.swif/programs-<digest>/                   the wrapper, and bin/swif2 for jobs with no programs of their own
    spare/                                           holds room for a mover task, in case jobs fill the disk
"""

from sites.shells import Shell, library


def ask(shell: Shell, calls: list[str], timeout: float = 60, *, exact: bool = False) -> list[list[str]]:
    functions = library(__name__, "outputs.sh") + library(__name__, "directory.sh")
    return shell.ask(functions, calls, timeout, exact=exact) if calls else []


def marker_directory(root: str, login_id: int) -> str:
    return f"{root}/.swif/news-{login_id}"
