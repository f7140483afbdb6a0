from workflows.models import Attempt, Job, Workflow
from workflows.selection.criteria import Criteria


def test_jobs_are_selected_by_what_they_wait_for_and_where_they_ran(swif):
    jobs = [{"name": "a", "command": "false"}, {"name": "b", "command": "true", "antecedents": ["a"]}]
    swif.server.add_jobs("w", jobs, create=True)
    criteria = Criteria(Workflow.objects.get().id)

    def names(**values):
        return [job.name for job in Job.objects.filter(criteria.all_of(**values)).order_by("id")]

    assert names(after="a") == names(blocked="yes") == ["b"]
    assert names(before=Job.objects.get(name="b").id) == names(blocked="no", phase=0, name="") == ["a"]
    assert names(node="farm01") == names(phase=1) == []
    swif("run w")
    swif.settle()
    Attempt.objects.update(nodes="farm01")
    assert names(node="farm01") == names(problem="SLURM_FAILED") == names(problem=["SLURM_FAILED", "OTHER"]) == ["a"]
