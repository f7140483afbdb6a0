"""What WDL adds to the API: its own routes, more under workflows/ and attempts/, and a key in a job's details."""

from rest_framework.routers import SimpleRouter

from workflows.api.views.jobs import JobDetailSerializer
from workflows.wdl.api import files, runs

router = SimpleRouter()
router.register("wdl", runs.WdlViewSet, "wdl")
router.register("uploads", files.UploadViewSet, "upload")
router.register("workflows", files.OutputViewSet)
router.register("attempts", files.CallFileViewSet)

JobDetailSerializer.plugin_fields["call"] = runs.WdlCall(allow_null=True, help_text="If it is a job of a WDL run.")
