"""The routes of the WDL runs' pages."""

from django.urls import include, path

from workflows.wdl.web.views import call_files, run, submit

of_a_workflow = [
    path("timeline/", run.show_timeline, name="wdl-timeline"),
    path("inputs/", run.inputs, name="wdl-inputs"),
    path("inputs.json", run.inputs_as_json, name="wdl-inputs-json"),
    path("source/", run.source, name="wdl-source"),
    path("outputs/", run.outputs, name="wdl-outputs"),
    path("outputs.json", run.outputs_as_json, name="wdl-outputs-json"),
    path("outputs/download", run.download_outputs, name="download-outputs"),
]

urlpatterns = [
    path("workflows/<id:workflow_id>/", include(of_a_workflow)),
    path("attempts/<id:attempt_id>/files/", call_files.listing, name="call-files"),
    path("attempts/<id:attempt_id>/files/<str:name>/", call_files.show, name="call-file"),
    path("attempts/<id:attempt_id>/files/<str:name>/download", call_files.download, name="download-call-file"),
    path("submit/wdl/", submit.upload, name="submit-wdl"),
    path("submit/wdl/add/", submit.add, name="add-wdl"),
]
