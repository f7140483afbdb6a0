from django.urls import path

from workflows.web import views

urlpatterns = [
    path("", views.overview, name="overview"),
    path("workflows/<int:workflow_id>/", views.workflow_page, name="workflow"),
    path("workflows/<int:workflow_id>/control/", views.control_workflow, name="control-workflow"),
    path("jobs/<int:job_id>/", views.job_page, name="job"),
    path("jobs/<int:job_id>/act/", views.act_on_job, name="act-on-job"),
    path("attempts/<int:attempt_id>/", views.attempt_page, name="attempt"),
]
