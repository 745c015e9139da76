# One image for the operator and the sidecar.
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM ${BASE_IMAGE}

# FreeTDS is the SQL Server driver that may be redistributed. BusyBox is the shell in which another
# image's preStop hook waits for the drain.
RUN apt-get update \
 && apt-get install -y --no-install-recommends busybox-static ca-certificates tdsodbc unixodbc \
 && rm -rf /var/lib/apt/lists/*

# The URL of packages-microsoft-prod.deb. Giving it accepts Microsoft's licence and adds its ODBC
# Driver 18, which Pumphouse then prefers.
ARG MSODBCSQL_SOURCE=
RUN if [ -n "$MSODBCSQL_SOURCE" ]; then \
      python3 -c 'import sys, urllib.request; urllib.request.urlretrieve(*sys.argv[1:])' \
           "$MSODBCSQL_SOURCE" /tmp/microsoft.deb \
      && dpkg -i /tmp/microsoft.deb \
      && apt-get update \
      && ACCEPT_EULA=Y apt-get install -y --no-install-recommends msodbcsql18 libgssapi-krb5-2 \
      && rm -rf /tmp/microsoft.deb /var/lib/apt/lists/*; \
    fi

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1

# The dependencies have a layer of their own, which a change to the source leaves alone. Python's
# images ship the standard library uncompiled, and a read-only pod would compile it at every start.
COPY pyproject.toml /src/
RUN python3 -c 'import tomllib; \
file = tomllib.load(open("/src/pyproject.toml", "rb")); \
project = file["project"]; extras = project["optional-dependencies"]; \
print(*file["build-system"]["requires"], *project["dependencies"], *extras["operator"], *extras["sqlserver"], sep="\n")' \
      > /src/requirements.txt \
 && python3 -m pip install -r /src/requirements.txt \
 && python3 -m compileall -q -x '/(site-packages|test|tests)/' "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

COPY README.md LICENSE /src/
COPY operator /src/operator
COPY worker /src/worker
RUN python3 -m pip install --no-deps --no-build-isolation /src

# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["pumphouse"]
CMD ["--help"]
