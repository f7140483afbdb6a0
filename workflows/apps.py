from django.apps import AppConfig


class WorkflowsConfig(AppConfig):
    name = "workflows"

    def ready(self) -> None:
        from sites import signals
        from transfers.signals import displaced, settled
        from workflows.dataflow import replacement
        from workflows.state import wakeups

        signals.login_changed.connect(wakeups.login_changed)
        signals.places_changed.connect(wakeups.places_changed)
        signals.site_changed.connect(wakeups.site_changed)
        settled.connect(wakeups.files_settled)
        displaced.connect(replacement.record_kept_files)
