"""Two WDL runs that really run, on the local site: one that finishes, and one with cache hits and a problem."""

import json
import time

from sites.loops import leases
from swifsite.control import tasks
from tests.wdls import document, task, workflow
from workflows.actions import lifecycle
from workflows.models import Job
from workflows.wdl import actions

SMALL = 'memory: "200 MB"  docker: "quay.io/biocontainers/bbmap:39.01"'
READS = 'File reads = "~{sample}.fastq"'
QC = document(
    task("trim", "sleep 1; echo ACGT > ~{sample}.fastq", "String sample", READS, SMALL),
    task(
        "screen",
        "sleep 1; [ ~{sample} != sediment ] || { echo 'no adapters found' >&2; exit 2; }; cp ~{trimmed} .",
        "String sample  File trimmed",
        READS,
        SMALL,
    ),
    workflow(
        "call trim { input: sample }\n  call screen { input: sample, trimmed = trim.reads }",
        "File reads = screen.reads",
        "String sample",
        "qc",
    ),
)
STEPS = """scatter (sample in samples) {
    call qc.qc { input: sample }
    call count_kmers { input: reads = qc.reads }
  }
  call assemble { input: reads = qc.reads, k = 31 }
  if (polished) { call assemble as polish { input: reads = [assemble.contigs], k = 55 } }
  call report { input: kmers = count_kmers.kmers, contigs = select_first([polish.contigs, assemble.contigs]) }"""
MAIN = document(
    'import "lib/qc.wdl"\n',
    task("count_kmers", "wc -c < ~{reads}", "File reads", "Int kmers = read_int(stdout())", SMALL),
    task(
        "assemble",
        "sleep 2; cat ~{sep(' ', reads)} > contigs.fasta",
        "Array[File] reads  Int k",
        'File contigs = "contigs.fasta"',
        SMALL,
    ),
    task(
        "report",
        "mkdir plots; echo ~{sep(' ', kmers)} > plots/kmers.txt",
        "Array[Int] kmers  File contigs",
        'Directory plots = "plots"',
        SMALL,
    ),
    workflow(
        STEPS,
        "File contigs = assemble.contigs  Array[File] reads = qc.reads"
        "  Directory plots = report.plots  Array[Int] kmers = count_kmers.kmers",
        "Array[String] samples  Boolean polished = false",
        "metagenome",
    ),
    version="1.2",
)
SAMPLES = {"assembly_june": ["soil", "lake", "root"], "assembly_july": ["soil", "lake", "root", "sediment", "leaf"]}


def add(user):
    sources = actions.Sources("metagenome.wdl", {"metagenome.wdl": MAIN, "lib/qc.wdl": QC})
    for name, samples in SAMPLES.items():
        run = actions.add(user, name, sources, actions.Inputs(json.dumps({"samples": samples})), "local", on_host=True)
        lifecycle.run(user, run.workflow)
        unsettled = Job.objects.filter(workflow=run.workflow).exclude(progress__in=["done", "problem"])
        while unsettled.exists() or run.workflow.runs.filter(due=True).exists():
            for lease in leases.due().exclude(login__site__batch="slurm"):
                tasks.run_loop(lease.id)
            time.sleep(0.05)


def pages():
    """By name, their addresses."""
    failed = Job.objects.get(name="qc[3].screen")
    done = Job.objects.get(name="assemble", workflow__name="assembly_june")
    stuck, finished = (job.workflow.get_absolute_url() for job in (failed, done))
    return {
        "wdl-run": stuck,
        "wdl-finished": finished,
        "wdl-calls": f"{stuck}jobs/",
        **{f"wdl-{tab}": f"{finished}{tab}/" for tab in ("graph", "timeline", "inputs", "outputs", "source")},
        "wdl-call": done.get_absolute_url(),
        "wdl-failed-call": failed.latest_attempt.get_absolute_url(),
        "wdl-cached-call": Job.objects.filter(outcome="cached").earliest("id").get_absolute_url(),
    }
