"""The routes of the shared pages, and the converter `id`, which the plug-ins' routes use too."""

from django.urls import include, path, register_converter
from django.urls.converters import IntConverter, StringConverter

from workflows.web.views import catalog, history, overview, trends
from workflows.web.views.files import staged, tape, transfers
from workflows.web.views.jobs import detail, job_actions, lists, logs, rollback
from workflows.web.views.system import globus, logins, pools, sites
from workflows.web.views.workflow import controls, outputs, rules, submit, summary


class Stream(StringConverter):
    regex = "stdout|stderr"


class Id(IntConverter):
    # SQLite refuses to compare a key with a longer number.
    regex = "[0-9]{1,18}"


register_converter(Stream, "stream")
register_converter(Id, "id")

of_a_workflow = [
    path("", summary.summary, name="workflow"),
    path("tags/", summary.tags, name="tags"),
    path("graph/", summary.dependency_graph, name="graph"),
    path("history/", history.of_workflow, name="workflow-history"),
    path("problems/", lists.with_problems, name="problems"),
    path("jobs/", lists.of_workflow, name="workflow-jobs"),
    path("jobs.csv", lists.as_csv, name="jobs-csv"),
    path("act/", job_actions.act_on_jobs, name="act"),
    path("rollback/", rollback.of_jobs, name="rollback"),
    path("stale/", outputs.out_of_date, name="stale"),
    path("kept/", outputs.kept, name="kept"),
    path("kept/free/", outputs.free_kept, name="free-kept"),
    path("trends/", trends.of_workflow, name="workflow-trends"),
    path("run/", controls.run, name="run"),
    path("pause/", controls.pause, name="pause"),
    path("cancel/", controls.cancel, name="cancel"),
    path("delete/", controls.delete, name="delete"),
    path("limits/", controls.limits, name="limits"),
    path("share/", controls.share, name="share"),
    path("rules/", rules.listing, name="rules"),
    path("rules/add/", rules.add, name="add-rule"),
    path("rules/<id:rule_id>/remove/", rules.remove, name="remove-rule"),
]

urlpatterns = [
    path("", overview.overview, name="overview"),
    path("workflows/<id:workflow_id>/", include(of_a_workflow)),
    path("jobs/", lists.of_everyone, name="jobs"),
    path("jobs/<id:job_id>/", detail.job_page, name="job"),
    path("attempts/<id:attempt_id>/", detail.attempt_page, name="attempt"),
    path("attempts/<id:attempt_id>/<stream:stream>/", logs.tail, name="log"),
    path("attempts/<id:attempt_id>/<stream:stream>.txt", logs.download, name="download-log"),
    path("transfers/", transfers.listing, name="transfers"),
    path("transfers.csv", transfers.as_csv, name="transfers-csv"),
    path("transfers/rate.json", transfers.rate, name="transfer-rate"),
    path("transfers/resume/", transfers.resume, name="resume-transfers"),
    path("staged/", staged.listing, name="staged"),
    path("staged.csv", staged.as_csv, name="staged-csv"),
    path("tape/", tape.queue, name="tape"),
    path("tape.csv", tape.as_csv, name="tape-csv"),
    path("catalog/", catalog.browse, name="catalog"),
    path("catalog/folders/<id:container_id>/", catalog.browse, name="catalog-folder"),
    path("catalog/search/", catalog.search, name="catalog-search"),
    path("catalog/search.csv", catalog.as_csv, name="catalog-csv"),
    path("catalog/datasets/<id:dataset_id>/", catalog.dataset_page, name="dataset"),
    path("catalog/datasets/<id:dataset_id>/rescan/", catalog.rescan, name="rescan-dataset"),
    path("submit/", submit.upload, name="submit"),
    path("submit/<id:workflow_id>/", submit.preview, name="draft"),
    path("submit/<id:workflow_id>/discard/", submit.discard, name="discard-draft"),
    path("trends/", trends.of_everything, name="trends"),
    path("trends/plots.json", trends.figures, name="plots"),
    path("sites/", sites.sites, name="sites"),
    path("sites/<id:site_id>/hold/", sites.hold_site, name="hold-site"),
    path("holds/<id:hold_id>/release/", sites.release_hold, name="release-hold"),
    path("pools/", pools.listing, name="pools"),
    path("pools/<id:pool_id>/", pools.show, name="pool"),
    path("pools/<id:pool_id>/plots.json", pools.figures, name="pool-figures"),
    path("logins/", logins.own, name="logins"),
    path("logins/health/", logins.of_everyone, name="login-health"),
    path("logins/add/", logins.add, name="add-login"),
    path("logins/<id:login_id>/", logins.change, name="change-login"),
    path("logins/<id:login_id>/test/", logins.test, name="test-login"),
    path("logins/<id:login_id>/connect/", logins.connect, name="connect-login"),
    path("logins/<id:login_id>/disconnect/", logins.disconnect, name="disconnect-login"),
    path("logins/<id:login_id>/remove/", logins.remove, name="remove-login"),
    path("storage/add/", logins.add_storage, name="add-storage"),
    path("storage/<id:storage_id>/", logins.change_storage, name="change-storage"),
    path("storage/<id:storage_id>/remove/", logins.remove_storage, name="remove-storage"),
    path("globus/link/", globus.link, name="link-globus"),
    path("globus/code/", globus.paste_code, name="globus-code"),
    path("globus/callback/", globus.callback, name="globus-callback"),
    path("globus/unlink/", globus.unlink, name="unlink-globus"),
    path("messages/", sites.message_log, name="messages"),
    path("history/", history.of_everyone, name="history"),
]
