"""The routes that pipelines add to the API."""

from rest_framework.routers import SimpleRouter

from workflows.pipelines.api import streams, tasks

router = SimpleRouter()
router.register("tasks", tasks.TaskViewSet)
router.register("streams", streams.StreamViewSet)
router.register("instances", streams.InstanceViewSet)
