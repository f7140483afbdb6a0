"""Damaged command lines, configuration files and WDL: a result or a clear error, and soon."""

import re
import shlex
import tomllib
from contextlib import redirect_stderr, redirect_stdout, suppress
from io import StringIO

import pytest
from django.db import transaction
from hypothesis import given

from sites.models import Site, Storage
from sites.pools.models import NodeClass, Pool
from sites.shells.ssh import keys
from swifsite.client import Client, ClientError, datacat, pipeline, swif2
from swifsite.config import ConfigError, configure
from tests import wdls
from tests.fuzz import damage
from tests.fuzz.parsers import as_file
from tests.fuzz.trials import examples
from tests.wdls import Wdl
from workflows.errors import Invalid
from workflows.models import Webhook

COUNTS = pytest.mark.parametrize("times", [1, pytest.param(30, marks=pytest.mark.slow)])
# These act by themselves, on files or at another address, so their lines are only read.
ONLY_READ = ("login", "logout", "cromwell-")
LINES = {
    pipeline: [
        "--mode DEV createStream T(1.2) -S 7 -n 2 -D a=1,b=2",
        "rollbackProcess T[7.0] sub.p --minimum --dry-run",
        "find T p stream exitCode -c --status FAILED -s 7",
        "throttle T p 5",
        "load a.xml --site farm",
    ],
    datacat: [
        "registerDataset -n a -G g -F root -S farm -D nRun=7 -D sNote=a T /f /data/a.root",
        "find --filter nRun>5 --sort -nRun --display name --site farm /f/**",
        "addMetaData --dataset a /f nRun=7",
        "rmds /f/a;v=1",
    ],
}
CONFIGURATION = """\
[sites.a]
batch = "slurm"
root = "/scratch/{user}"
env = { PATH = "/bin" }
rules = ["-problems SLURM_TIMEOUT -time mult 2", { problems = ["SLURM_FAILED"], max_attempts = 2 }]
[sites.a.storage.s]
root = "/big"
[sites.c]
batch = "htcondor"
root = "/scratch/c"
[sites.far]
batch = "slurm"
root = "/scratch"
host = "127.0.0.1"
port = 1
user = "alice"
key = "~/key"
[pools.p]
site = "c"
slurm = "a"
[pools.p.classes.small]
cores = 4
most = 2
memory = "8GB"
time = "4h"
[webhooks.w]
url = "http://127.0.0.1:9/"
"""
TABLES = {
    **{"sites.a": Site, "sites.far": Site, "sites.a.storage.s": Storage},
    **{"pools.p": Pool, "pools.p.classes.small": NodeClass, "webhooks.w": Webhook},
}
TOML_VALUES = [
    *('""', '"none"', r'"/a\u0000b"', '"~/x"', f'"/{"x" * 70_000}"', '"99999999999999999999 weeks"', "true"),
    *("-1", "0", "9" * 12, "9" * 400, "1e308", "0.5", "1979-05-27", "[]", '["a", 1]', "[[1]]", "[" * 600 + "]" * 600),
    *("{}", "{ a = 1979-05-27 }", r'{ a = "\u0000" }', "{ a = nan }"),
]


class NoServer(Client):
    def __init__(self):
        super().__init__("http://testserver", "token")
        self.transport = self

    def send(self, *arguments):
        raise ClientError("it got as far as the server")


@pytest.mark.once
@COUNTS
@pytest.mark.parametrize("program", [swif2, pipeline, datacat], ids=lambda program: program.__name__)
def test_command_lines(program, times, findings, seal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", StringIO())
    seal()
    commands = {command.name: command for command in swif2.commands()} if program is swif2 else {}
    lines = LINES.get(program) or [
        f"{name} {example} {flag.usage}"
        for name, command in commands.items()
        for example in command.examples[:1]
        for flag in command.flags
    ]

    @examples((120 if commands else 20) * times)
    @given(damage.damaged_text(lines))
    def run(line):
        # As the system hands them over.
        words = as_file(line.replace("\0", "")).decode(errors="surrogateescape").split(" ")
        with suppress(ValueError):
            words = shlex.split(" ".join(words))
        with findings.trying(program.__name__, words), redirect_stdout(StringIO()), redirect_stderr(StringIO()) as said:
            if (
                words
                and (command := commands.get(words[0]))
                and (command.offline or command.name.startswith(ONLY_READ))
            ):
                with suppress(ClientError):
                    command.parse(words[1:])
            else:
                assert bool(program.run(words, NoServer())) == (said.getvalue().count("\n") == 1), said.getvalue()

    run()
    findings.check()


@pytest.fixture
def try_to_configure(owner, findings, seal, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "key").write_text(keys.new_pair("").private)
    seal()

    def load(text):
        (tmp_path / "a.toml").write_bytes(as_file(text))
        with transaction.atomic():
            configure(tmp_path / "a.toml")
            transaction.set_rollback(True)

    def try_to_configure(text, *about):
        with findings.trying("configure", *about or [text]), suppress(ConfigError):
            load(text)

    load(CONFIGURATION)
    return try_to_configure


@COUNTS
@pytest.mark.slow
def test_damaged_configuration(try_to_configure, times, findings):
    @examples(15 * times)
    @given(damage.damaged_text([CONFIGURATION]))
    def run(text):
        try_to_configure(text)

    run()
    findings.check()


@pytest.mark.slow
def test_each_awkward_value_in_each_key_of_the_configuration(try_to_configure, findings):
    for table, model in TABLES.items():
        head, _, rest = CONFIGURATION.partition(f"[{table}]\n")
        body = rest.partition("\n[")[0]
        # A site's file need not have the rest.
        head = "" if model in (Site, Webhook) else head
        names = tomllib.loads(body).keys() | {field.name for field in model._meta.fields if table != "sites.far"}
        for name, value in ((name, value) for name in sorted(names) for value in TOML_VALUES):
            others = re.sub(rf"(?m)^{name} = .*", "", body)
            classes = "\n[" + rest.partition("\n[")[2] if model is Pool else ""
            try_to_configure(f"{head}[{table}]\n{others}\n{name} = {value}{classes}", table, name, value)
    findings.check()


@COUNTS
@pytest.mark.slow
def test_wdl_and_its_inputs(swif, times, findings, seal):
    types = "Int a  Float b  Array[String]+ c  Map[Int, Boolean] d  Pair[Int, String?] e  S f"
    body = 'scatter (each in c) { if (a > 1) { call add { input: a = length(c) + f.n } } }  String s = "~{b}"'
    source = wdls.document("struct S { Int n }\n", wdls.ADD, wdls.workflow(body, "Array[Int?] sums = add.sum", types))
    inputs = (
        '{"main.a": 1, "main.b": 0.5, "main.c": ["x"], "main.d": {"1": true}, "main.e": {"left": 1, "right": null},'
        ' "main.f": {"n": 2}, "main.add.runtime.memory": "1 GB"}'
    )
    seal()

    def add(source, inputs):
        with transaction.atomic():
            Wdl(swif).add(source, inputs)
            transaction.set_rollback(True)

    @examples(5 * times)
    @given(damage.damaged_text([source]), damage.damaged_text([inputs]), damage.damaged_json([inputs]))
    def run(bad_source, bad_text, bad_value):
        for pair in [(bad_source, inputs), (source, bad_text), (source, bad_value)]:
            # The API lets neither through.
            if not re.search("[\0\ud800-\udfff]", "".join(pair)):
                with findings.trying("WDL", pair[pair[0] == source]), suppress(Invalid):
                    add(*pair)

    add(source, inputs)
    run()
    findings.check()
