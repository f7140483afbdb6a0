"""Stand-ins for Apptainer, podman-hpc and Shifter. They pull what they are asked for unless a test says otherwise."""

import os
import shlex
import signal

# A pull is logged, writes half of its image, and then waits at the gate if that is shut.
PULL = """
echo $$ >"$state/pid"
echo "$name" >>"$state/pulls"
moved=$(<"$state/moved")
while [[ -e $state/gate ]]; do sleep 0.01; done
"""
PROGRAMS = {
    # As the manual has it, a flag may also come as a variable. PULLDIR goes before the file's name.
    "apptainer": f"""
[[ $1 != --silent ]] || shift
if [[ $1 == exec ]]; then
    [[ ! $APPTAINER_OVERLAY || -e $APPTAINER_OVERLAY ]] || {{ echo 'FATAL:   no such overlay' >&2; exit 255; }}
    IMAGE=$(<"${{@: -3:1}}") exec "${{@: -2}}"
fi
[[ $1 == pull ]] || {{ echo 'apptainer version 0'; exit; }}
file=$APPTAINER_PULLDIR${{@: -2:1}} name=${{@: -1}}
[[ ! -e $file ]] || {{ echo 'FATAL:   Image file already exists' >&2; exit 255; }}
printf half >"$file"
{PULL}
[[ ! -e $state/refusal ]] || {{ printf 'INFO:    Fetching\\nFATAL:   %s\\n' "$(<"$state/refusal")" >&2; exit 255; }}
printf %s "$name$moved" >"$file"
""",
    # Like the real one, it makes an empty store, lists an image there last, and exits 0 if squashing fails.
    "podman-hpc": f"""
[[ $1 == --squash-dir ]] || exit 0
list=$2/overlay-images/images.json
[[ -e $2 ]] || {{ mkdir -p "$2"/overlay{{/l,-images}} && echo [] >"$list"; }}
if [[ $3 == run ]]; then
    grep -qF "\\"${{@: -3:1}}\\"" "$list" || {{ echo 'Error: image not known' >&2; exit 125; }}
    IMAGE=${{@: -3:1}} exec "${{@: -2}}"
fi
name=$4
{PULL}
: >"$2/overlay/l/A.squash"
[[ ! -e $state/refusal ]] || {{ printf 'ERROR:root:%s\\n' 'Squash Failed' "$(<"$state/refusal")" >&2; exit 0; }}
echo "[{{\\"id\\": \\"0123abcd$moved\\", \\"names\\": [\\"$name\\"]}}]" >"$list"
""",
    # Like the real one, it redraws one line, and exits 0 after a pull that failed.
    "shifterimg": f"""
name=$2
[[ $1 != images ]] || exec cat "$state/images"
[[ $1 == pull ]] || {{ grep -qxF -- "$name" "$state/images" && echo "0123abcd$(<"$state/had")"; exit; }}
{PULL}
status=FAILURE
[[ -e $state/refusal ]] || {{ status=READY; echo "$name" >>"$state/images"; echo "$moved" >"$state/had"; }}
printf '\\r\\033[2KPulling Image: %s, status: %s' "$name" PULLING "$name" "$status"
echo
""",
    "shifter": """
grep -qxF -- "${1#--image=}" "$state/images" || { echo 'FAILED to lookup the image' >&2; exit 1; }
export SHIFTER_IMAGEREQUEST=${1#--image=}
while [[ $1 == -* ]]; do shift; done
exec "$@"
""",
}


class Runtimes:
    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        for name, text in PROGRAMS.items():
            (directory / name).write_text(f"#!/bin/bash\nstate={shlex.quote(str(directory))}\n{text}")
            (directory / name).chmod(0o755)
        for name in ("pulls", "images", "moved", "had"):
            (directory / name).touch()
        self.env = {"PATH": f"{directory}:{os.defpath}"}
        self.gate, self.refusal = directory / "gate", directory / "refusal"

    @property
    def pulls(self):
        return (self.directory / "pulls").read_text().splitlines()

    def move_tags(self):
        """From now on the registry has another image under each name."""
        with (self.directory / "moved").open("a") as moved:
            moved.write("2")

    def kill(self):
        """End the latest pull with its whole session, as a restart of the host would."""
        pid = int((self.directory / "pid").read_text())
        for group in (os.getsid(pid), os.getpgid(pid)):
            os.killpg(group, signal.SIGKILL)
