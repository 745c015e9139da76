"""The test that starts this project chooses its settings, as JSON in the environment."""

import json
import os

import django

_TASKS = "django.tasks" if django.VERSION >= (6,) else "django_tasks"

SECRET_KEY = "for tests"
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "shop.views"
INSTALLED_APPS = ["pumphouse.django", "shop"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TASKS = {
    "default": {"BACKEND": "pumphouse.django.backend.Backend", "QUEUES": ["default", "mail"]},
    "patient": {"BACKEND": "pumphouse.django.backend.Backend", "OPTIONS": {"max_attempts": 3}},
    "hooked": {
        "BACKEND": "pumphouse.django.backend.Backend",
        "OPTIONS": {"max_attempts": 2, "on_failure": "shop.tasks.alert"},
    },
    "heavy": {
        "BACKEND": "pumphouse.django.backend.Backend",
        "OPTIONS": {"process": True, "grace": 30},
    },
    "immediate": {"BACKEND": f"{_TASKS}.backends.immediate.ImmediateBackend"},
}

globals().update(json.loads(os.environ["SHOP_SETTINGS"]))
