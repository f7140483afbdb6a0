"""A value that is passed on keeps its spelling, and stays a number to compute with."""

import json

import pytest

from swifsite.client import datacat
from tests.pages import browser, text
from tests.tasks import job, log, run, script, task
from workflows.pipelines.launch.context import Context
from workflows.pipelines.models import Stream

VALUES = {"RUN": "000007", "CALIB": "1.10", "HASH": "12345e67", "TIME": "239557417.123456"}
SPELLED = " ".join(VALUES.values())


def test_on_every_way_through_scriptlets(swif):
    first = """
        from java.util import HashMap
        values = HashMap({"RUN": RUN, "CALIB": CALIB, "TIME": pipeline.getCurrentStream().getVariable("TIME")})
        values.put("HASH", pipeline.getProcessInstance("job").getVariable("HASH"))
        for name in values.keySet():
            pipeline.setVariable(name, values[name])
        pipeline.setVariable("text", "007")
        pipeline.createSubstream("sub", 0, values)
        arguments = "RUN=%s,CALIB=" % RUN + str(CALIB) + ",HASH=%(HASH)s,TIME=" % values + `TIME`
        pipeline.createSubstream("sub", 1, arguments)
        new = datacatalog.newDataset(RUN, "f", "T", "/f", None, None, "root://host//%s" % RUN)
        datacatalog.registerDataset(new, dict(values, nRun=RUN, sRun=RUN))
    """
    second = """
        items = datacatalog.getDataset("000007", "/f").getMetaData()
        for get in (pipeline.getProcessInstance("first").getVariable, items.get):
            print get("RUN"), get("CALIB"), get("HASH"), get("TIME")
            print get("RUN") + 1, get("RUN") / 2, "%03d" % get("RUN"), len(range(get("RUN"))), get("CALIB") * 3
        print pipeline.getProcessInstance("first").getVariable("text") + "x", isinstance(RUN, int), RUN == 7
    """
    of_first = [f'pipeline.processInstance("first").getVariable("{name}")' for name in VALUES]
    run(
        swif,
        job("job", "pipelineSet HASH 12345e67"),
        script("first", first, "job", "sub"),
        script("second", second, "first"),
        job("third", "echo " + " ".join(f"${{{each}}}" for each in [*of_first, f"{of_first[0]} + 1"]), "first"),
        task("sub", job("echo", "echo $RUN $CALIB $HASH $TIME")),
        variables={"CALIB": "1.10"},
        define="RUN=000007,TIME=239557417.123456",
    )
    assert log("sub.echo[0.0]") == log("sub.echo[0.1]") == f"{SPELLED}\n"
    assert log("second[0]") == f"{SPELLED}\n8 3 007 7 3.3\n" * 2 + "007x True True\n"
    assert log("third[0]") == f"{SPELLED} 8\n"

    # A scriptlet that 0.1.0 started reads only this part of an answer.
    stream = Stream.objects.get(path="0")
    assert json.loads(json.dumps(Context(stream.workflow).answer("stream", stream.id)))["arguments"]["RUN"] == 7
    (instance,) = swif.server.instances(swif.server.task("T"), process="first")
    assert instance["variables"] == VALUES | {"TIME": 239557417.123456, "text": "007"}
    assert "HASH 12345e67" in text(browser(swif).get(f"/jobs/{instance['job']}/"))
    cat = swif.using(datacat)
    query = "RUN == '000007' && RUN > 6 && CALIB == 1.10 && HASH == '12345e67' && nRun == 7 && sRun =~ '000*'"
    found = cat("find /f --display RUN,CALIB,HASH,TIME,sRun,nRun --filter", query).out
    assert found.split() == ["root://host//000007", *VALUES.values(), "000007", "7"]


@pytest.mark.once
@pytest.mark.slow
def test_in_python_3(swif):
    source = 'print(f"{RUN} {RUN:d} {CALIB}", "{}".format(HASH), CALIB + RUN)'
    body = f'<process name="s"><script language="python3">{source}</script></process>'
    run(swif, body, define="RUN=000007,CALIB=1.10,HASH=12345e67")
    assert log("s[0]") == "000007 7 1.10 12345e67 8.1\n"
