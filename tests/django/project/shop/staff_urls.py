from django.contrib import admin
from django.urls import include, path

urlpatterns = [
    path("admin/", admin.site.urls),
    path("jobs/", include("pumphouse.django.dashboard")),
    path(
        "wall/",
        include("pumphouse.django.dashboard", namespace="wall"),
        {"read_only": True, "hide_payloads": True},
    ),
]
