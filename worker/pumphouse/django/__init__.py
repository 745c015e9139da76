"""Pumphouse for Django: add "pumphouse.django" to INSTALLED_APPS, and use this `app`."""

from pumphouse.django.isolation import as_request, with_own_orm_thread
from pumphouse.django.project import DjangoApp
from pumphouse.django.running import current_job

__all__ = ["app", "current_job"]

app = DjangoApp(name="django", middleware=[with_own_orm_thread, as_request])
