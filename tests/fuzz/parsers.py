"""Each parser of ours that needs no database: how to call it on a text, its own errors, and good examples."""

import io
import json
import math
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from types import SimpleNamespace

from django.core.exceptions import ValidationError
from django.core.files.uploadedfile import SimpleUploadedFile
from rest_framework.exceptions import ParseError

from sites import containers
from sites.batch import Handle, Request, htcondor, sbatch_flags, slurm
from sites.batch.htcondor import description, events, queue
from sites.batch.slurm import replies
from sites.errors import SiteFault
from sites.models import Site
from sites.pools import htcondor as pool
from sites.shells.ssh import keys
from sites.shells.ssh import known_hosts as ssh_hosts
from swifsite.accounts import subjects
from swifsite.client import ClientError, units
from swifsite.client.http import transport
from swifsite.client.wdl import sources as client_sources
from tests.fuzz import samples
from tests.fuzz.trials import ROOT
from tests.sites.htcondor import test_replies as condor
from tests.workflows.pipelines import test_expressions, test_python2, test_summary_file, test_task_xml
from tests.workflows.test_jsub import FULL_TEXT
from tests.workflows.test_problems import ROOT_STACK
from transfers.catalog.errors import Refused
from transfers.catalog.search import query
from transfers.movers import detached
from transfers.movers.globus import sessions
from transfers.movers.sftp import mover as sftp
from workflows.errors import Invalid
from workflows.formats import catalog, jsub, patterns, rules, swif_json
from workflows.formats.spec import JobReader
from workflows.pipelines.formats import batch_options, expressions, python2, summary_file, task_xml, variables
from workflows.pipelines.results import effects
from workflows.pipelines.web.views.uploading import is_task_file
from workflows.problems import causes
from workflows.wdl.api.files import PiecesParser
from workflows.wdl.web import sources as web_sources
from workflows.workdir import output_files, records


@dataclass
class Parser:
    read: Callable
    errors: type | tuple
    samples: list
    is_json: bool = False


def from_the_docs(page, language):
    return re.findall(rf"```{language}\n(.*?)```", Path(ROOT, "docs", page).read_text(), re.DOTALL)


def from_the_demo(name):
    return Path(ROOT, "swifsite/demo", name).read_text()


def as_file(text):
    return text.encode(errors="surrogateescape" if re.search("[\udc80-\udcff]", text) else "surrogatepass")


def as_reply(text):
    """A shell's reply is decoded leniently, and NUL ends its fields."""
    return text.replace("\0", "").encode(errors="replace").decode()


def storable(value):
    """The numbers in a reply go into the database's columns."""
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, list | tuple | set | dict):
        for each in value.values() if isinstance(value, dict) else value:
            storable(each)
    elif isinstance(value, int | float):
        assert abs(value) < 2**63 if isinstance(value, int) else math.isfinite(value), "too large a number"


def reply(read, *good):
    return Parser(lambda text: storable(read(as_reply(text))), SiteFault, list(good))


def listing(*good):
    def read(text):
        storable(replies.read_listing(as_reply(text), [Handle("a.1", "2", None, "/d")]))

    return Parser(read, replies.Unreadable, list(good))


def json_parser(read, *good):
    def read_json(text):
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            raise Invalid("not JSON") from None
        read(value)

    return Parser(read_json, Invalid, [json.dumps(each) for each in good], is_json=True)


def import_file(text):
    list(swif_json.scan(file := io.BytesIO(as_file(text))))
    return list(swif_json.read_jobs(file, "/home"))


def auger_file(text):
    return [JobReader("/home").read(job) for _, job in jsub.read(as_file(text)).jobs]


def flags(text):
    # No flag is longer.
    words = [word[:4000] for word in text.split(" ")]
    storable([sbatch_flags.cores(words), sbatch_flags.gpus(words), sbatch_flags.memory(words, 2)])
    sbatch_flags.extended(sbatch_flags.with_memory(words, 10**9, 2), words)
    request = Request("a.1", "/d", "/d/run", "/d/log", flags=words)
    return slurm.sbatch_options(request, Site()), description.describe(request, "tag", {})


def pool_queue(read):
    def filled(text):
        read(text, queue := pool.Queue())
        return [list(queue.waiting), queue.running, queue.workers]

    return filled


def mover_reply(note, good):
    def read(text):
        records = [line.split("\t") for line in as_reply(text).split("\n")]
        return detached.read_progress([["task", "/r", "no"], *records], {"/r": "task"}, note)

    return Parser(read, (), [good])


def added_outputs(text):
    job = SimpleNamespace(outputs=[])
    attempt = SimpleNamespace(id=7, login_id=1, storage_id=1, directory="/d/7", redirected=None, job=job)
    return output_files._match_outputs(attempt, output_files.Listing("/d/7", text.split("\n")), ["in"])


def known_hosts(text):
    entries = ssh_hosts.read_entries(SimpleNamespace(host_keys=text, known_hosts=""))
    return ssh_hosts.KnownHost(entries, "n" * 60 + ".example.org", 22).rank("ssh-ed25519")


def wdl_upload(text):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("a/main.wdl", as_file(text))
        archive.writestr("a/profile.wdl", "version 1.1")
    return web_sources.read(SimpleUploadedFile("a.zip", content.getvalue()), [])


def zip_file(text):
    return web_sources.read(SimpleUploadedFile("a.zip", text.encode("latin-1", "replace")), [])


def zipped(method):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("a.wdl"), "version 1.1 workflow w {}", method)
    return content.getvalue().decode("latin-1")


def wdl_runtime(settings):
    # Here, because importing miniwdl takes seconds.
    from workflows.wdl.evaluator import errors, runtime

    try:
        for key in runtime.KEYS & settings.keys() if isinstance(settings, dict) else ():
            storable(runtime.read(key, settings[key]))
    except errors.Failure as error:
        raise Invalid(str(error)) from None


def http_reply(text):
    _, length = transport._read_head(content := io.BufferedReader(io.BytesIO(as_file(text))))
    return transport._read_content(content, length)


PAIR = keys.new_pair("a comment")
SUBJECTS = ["UID=alice+CN=Al\\2C \\C3\\A9,O=Example\\, Lab,C=US"]
WDLS = [from_the_demo("reads/survey.wdl")]
PARSERS = {
    "import file": Parser(import_file, Invalid, [json.dumps(samples.IMPORT_FILE)], is_json=True),
    "job": json_parser(JobReader("/home").read, samples.JOB),
    "rule": json_parser(rules.read, samples.RULE),
    "pattern": Parser(
        lambda text: patterns.compile_pattern(text[: patterns.MAX_LENGTH]),
        Invalid,
        [r"(?i)^(?P<a>run_\d{2,5}|[a-z&&[^x]]+?)\1(?<!b)\p{L}(?:x){e<=1}\N{EN DASH}$", "(?V1a)(a)(?(1)b|c)(?1)\\x41"],
    ),
    "jsub text": Parser(auger_file, Invalid, [FULL_TEXT]),
    "jsub XML": Parser(auger_file, Invalid, from_the_docs("jsub.md", "xml")),
    "jsub amounts": Parser(lambda text: storable(jsub.size(text)), Invalid, ["2.5 GB"]),
    "size": Parser(units.size, ValueError, ["1.5 GiB", "20kb"]),
    "time": Parser(units.seconds, ValueError, ["1-02:03:04", "1.5 h"]),
    "factor": Parser(units.factor, ValueError, ["1.5"]),
    "sbatch flags": Parser(
        flags,
        description.Unfit,
        ["-c 2 -n2 --mem-per-cpu=1.5G --gres=gpu:v100:2 -t 1-2:3 --tmp 5 -x n[01-04,7]b,m -w k", "-G a:1,b:2 --mem=5"],
    ),
    "task XML": Parser(lambda text: task_xml.read(as_file(text)), Invalid, [test_task_xml.SURVEY]),
    "kind of upload": Parser(
        lambda text: is_task_file(io.BytesIO(as_file(text))), (), ["<?xml a?> <!-- b --><!DOCTYPE c><p:pipeline>"]
    ),
    "expression": Parser(
        lambda text: expressions.evaluate(text, test_expressions.look_up),
        Invalid,
        [
            "a${format('%05d', pipeline.stream + 2 * 3.5e1 > 4 && !false ? 1 : -2)}\\${b}",
            """${"x${pipeline.idPath[0]}".replaceAll('(x)+', '$1').split(',')[0].substring(1)}""",
        ],
    ),
    "arguments": Parser(variables.parse_arguments, Invalid, ['a=3, b = 2.5,c="x,y"']),
    "Python 2": Parser(python2.translate, Invalid, [test_python2.SPREAD_OUT, samples.PYTHON_2]),
    "summary file": Parser(summary_file.read, Invalid, [test_summary_file.LINES, "PipelineCreateStream.a.1: b=2"]),
    "scriptlet's effects": Parser(
        lambda text: effects._read(SimpleNamespace(is_script=True), text),
        Invalid,
        [
            json.dumps(
                {"variables": {"a": 1}, "substreams": [["sub", 1, "a=1"], ["sub", -1, {"a": "b"}]], "catalog": []}
            )
        ],
        is_json=True,
    ),
    "batch options": Parser(
        lambda text: batch_options.settings({"batchOptions": text}, "refuse", takes_sbatch_flags=True),
        Invalid,
        ["-C 'a|b' | --mem=4G -t 1-2:3 -G a:1,b:2 -N 1-2 --comment \"x y\" -w n[1-2]"],
    ),
    "catalog query": Parser(
        query.parse,
        Refused,
        [
            "nRun in (1, 2.5e3, 3L) && (name =~ 'a*\\'?' || size not in 1:50) and created > d'2026-03-01T12:00:00Z'",
            "sNote is not null or nRun == '17' || resource == \"/a\" && runMin <= -1.5",
        ],
    ),
    "dataset": json_parser(
        lambda value: catalog.registration(value, "farm"),
        {"folder": "/a/b", "group": "g", "data_type": "T", "resource": "mss:/mss/a.b", "metadata": samples.METADATA},
    ),
    "metadata": Parser(catalog.metadata, Invalid, ["nRun=7.5e3:sNote=a:b: tStart = 2026-03-01T12:00:00+01:00"]),
    "WDL runtime": json_parser(
        wdl_runtime,
        {"cpu": 1.5, "memory": "4 GiB", "disks": ["local-disk 10 HDD", "/mnt 1 GB"], "gpu": True, "returnCodes": [0]},
    ),
    "WDL imports": Parser(lambda text: list(client_sources.IMPORTS.finditer(text)), (), WDLS),
    "WDL upload": Parser(wdl_upload, Invalid, WDLS),
    "zip file": Parser(zip_file, Invalid, [zipped(zipfile.ZIP_DEFLATED), zipped(zipfile.ZIP_STORED)]),
    "pieces": Parser(
        lambda text: PiecesParser().parse(io.BytesIO(as_file(text))), ParseError, [f"{'a' * 64} 5 0 3\nabc" * 2]
    ),
    "image": Parser(containers.check_image, ValueError, ["docker://a.io:5/b-c/d_e:1.0", "oci-archive:/a/b.tar:c"]),
    "certificate subject": Parser(subjects.validate, ValidationError, SUBJECTS),
    "name in a subject": Parser(lambda text: subjects.values(text, "CN"), (), SUBJECTS),
    "ssh key": Parser(keys.read_key, ValueError, [PAIR.private]),
    "public key": Parser(keys.fingerprint, ValueError, [PAIR.public]),
    "known hosts": Parser(
        known_hosts, (), [f"{hosts} {PAIR.public}" for hosts in ("@revoked *n*n?.org,![b]:22", "|1|YWJj|ZGVm")]
    ),
    "server's address": Parser(transport.Transport, ClientError, ["http://a.example.org:80/b", "http://[::1]:8000"]),
    "HTTP reply": Parser(http_reply, OSError, ["HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"]),
    "sbatch": reply(lambda text: replies.read_sbatch(1, text), "sbatch: error: timed out\n12;cluster\n"),
    "squeue": listing("2|FAILED|768|5|9|n1|1-01:00:00|cpu=1,mem=4G,node=2|NonZeroExitCode|/d|a.1\n" * 2),
    "sacct": listing("3|CANCELLED by 7|0:125|5|9|n[1-2]|1-00:00:00|cpu=2,mem=4G,node=2|None|/d|a.1\n"),
    "condor_submit": reply(lambda text: htcondor.read_submit(1, text, text), "12.0 - 12.3\n", condor.COMMIT),
    "condor_q": reply(
        lambda text: queue.reports(queue.read_jobs(text), lambda: queue.read_machines(text)),
        "1.0\ta.1\t1\t2\t512\t1024\t0\t0\tslot1@n7\t0\tundefined\tno match found\n",
    ),
    "condor_status": reply(queue.read_machines, "8\t9000\t9000000\t0\n"),
    "HTCondor's events": reply(
        lambda text: events.read("a.1", text, terminated=False),
        condor.log(condor.STARTED, (6, "Image size\n\t900  -  ResidentSetSize"), condor.exited(1)),
        condor.log(condor.STARTED, condor.DISCONNECTED, condor.held("memory", 34), condor.removed()),
    ),
    "pool's jobs": reply(pool_queue(pool.read_jobs), "1\t60\t0\t512\t2\t100\tundefined\n2\t0\t0\t5\t1\t1\ts@p@h\n"),
    "pool's slots": reply(pool_queue(pool.read_slots), "pilot-1\t1790000000\t3\n"),
    "wrapper's records": reply(
        lambda text: records._parse(text, text.partition("\n\n")[2], text[-5:]),
        "batch_id=7\nhost=n1\ntime=1790000000\n\n"
        "batch_id=7\nexit_code=0\ntime=1790000009\ntimes=0m0.1s 0m0.1s\n1m2.5s 0m0,3s\n1234\n",
    ),
    "added outputs": reply(
        added_outputs, "added 0 match:../*.a\t/out/\tsub\nfile 0 sub/b.a\nsize 5 sub/b.a\nlink 0 in"
    ),
    "Globus's refusal": Parser(
        sessions.in_text, (), ['530-Result: {"allowed_domains": ["a.org", "b.org"], "session_required_mfa": true}']
    ),
    "copy's results": mover_reply(detached._note, f"moved\t1\t{'a' * 32} 5 1790000000.5\nfailed\t2\tno room"),
    "sftp's results": mover_reply(
        sftp._note, 'bytes\t-\t500\nfault\t-\t"down"\nresult\t1\t{"size": 5, "checksum": "md5:a"}'
    ),
    "log": reply(
        lambda text: causes.of_problem("SLURM_FAILED", causes.telling_line(text, "")),
        f"Error in <TFile::Init>: '/a/b.root' at Mon Jan 5 12:00:01 UTC\n *** Break *** segmentation\n{ROOT_STACK}",
        "step 3 failed: cannot open a_1.dat (and 2 more)",
    ),
}
