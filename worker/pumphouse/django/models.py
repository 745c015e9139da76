"""Django makes permissions only for models, and sends migration signals only to their apps."""

from typing import Any

from django.db import models


class _NoRows(models.Manager[Any]):
    """`dumpdata` reads every model, even one that has no table."""

    def get_queryset(self) -> models.QuerySet[Any]:
        return super().get_queryset().none()


class Dashboard(models.Model):
    id = models.AutoField(primary_key=True)
    objects = _NoRows()

    class Meta:
        managed = False
        base_manager_name = "objects"
        default_permissions = ()
        permissions = (
            ("view_payloads", "Can see jobs' args, results and errors"),
            ("operate", "Can change jobs, queues and schedules"),
        )
