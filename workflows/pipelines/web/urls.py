"""The routes of the tasks' pages."""

from django.urls import include, path

from workflows.pipelines.web.views import controls, lists, stream, task, uploading

of_a_task = [
    path("", task.overview, name="task"),
    path("xml/", task.xml, name="task-file"),
    path("task.xml", task.download_xml, name="download-task"),
    path("graph.dot", task.download_dot, name="task-dot"),
    path("plots/", task.show_plots, name="task-plots"),
    path("plots.json", task.figures, name="task-figures"),
    path("throttle/", controls.throttle, name="throttle"),
    path("streams/", lists.streams, name="streams"),
    path("streams.csv", lists.streams_as_csv, name="streams-csv"),
    path("streams.txt", lists.stream_ids, name="stream-ids"),
    path("streams/create/", controls.create_streams, name="create-streams"),
    path("streams/rollback/", controls.roll_back_streams, name="roll-back-streams"),
    path("instances/", lists.instances, name="instances"),
    path("instances.csv", lists.instances_as_csv, name="instances-csv"),
    path("instances.txt", lists.instance_ids, name="instance-ids"),
    path("instances/rollback/", controls.roll_back_instances, name="roll-back-instances"),
]

urlpatterns = [
    path("tasks/", task.listing, name="tasks"),
    path("tasks/upload/", uploading.upload, name="upload-task"),
    path("tasks/<id:task_id>/", include(of_a_task)),
    path("streams/<id:stream_id>/", stream.show, name="stream"),
]
