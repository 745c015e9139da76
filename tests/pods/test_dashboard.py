"""The chart's dashboard in a real pod."""

import secrets

import pytest

from pumphouse import Client

pytestmark = [pytest.mark.pods, pytest.mark.xdist_group("pods"), pytest.mark.timeout(600)]

FETCH = """
import base64, http.client, sys
login = "Basic " + base64.b64encode(f"ada:{sys.argv[2]}".encode()).decode()
for headers in {}, {"Authorization": login}:
    connection = http.client.HTTPConnection("127.0.0.1", 9799, timeout=60)
    connection.request("GET", sys.argv[1], headers=headers)
    response = connection.getresponse()
    print(response.status, b"seen.in.a.pod" in response.read())
"""


def test_the_dashboard_shows_its_store_only_to_the_tokens_holder(cluster, database):
    url, token = database.create_database(), secrets.token_hex(16)
    with Client(url) as client:
        client.migrate()
        job_id = client.enqueue("seen.in.a.pod")
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "dashboard"}}
    cluster.apply(secret | {"stringData": {"uri": cluster.url_for_pods(url), "token": token}})
    source = {"name": "dashboard"}
    cluster.install_chart(
        dashboards={"shop": {"store": {"urlFrom": source}, "signIn": {"tokenFrom": source}}}
    )
    try:
        in_pod = ("exec", "service/pumphouse-dashboard-shop", "--")
        answers = cluster.kubectl(*in_pod, "python3", "-c", FETCH, f"/jobs/{job_id}", token)
        assert answers.splitlines() == ["401 False", "200 True"]
    finally:
        cluster.install_chart()
