name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

env:
  PUMPHOUSE_TEST_REQUIRE_PROGRAMS: "1"

jobs:
  lint:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: make lint

  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - {python: "3.11", postgres: oldest}
          - {python: "3.13", postgres: newest}
    env:
      PUMPHOUSE_TEST_POSTGRES_VERSION: ${{ matrix.postgres }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "${{ matrix.python }}"}
      - run: .ci/install-packages
      - run: make test ARGS="-m 'not pods'"

  versions:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        versions: [lowest, newest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: .ci/install-packages
      - run: make test-${{ matrix.versions }}

  pods:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      PUMPHOUSE_TEST_IMAGE: pumphouse:ci
      PUMPHOUSE_TEST_KUBECONFIG: ${{ github.workspace }}/../kubeconfig
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - name: Start a cluster that holds the image
        run: |
          kind create cluster --kubeconfig "$PUMPHOUSE_TEST_KUBECONFIG"
          docker build --tag "$PUMPHOUSE_TEST_IMAGE" .
          kind load docker-image "$PUMPHOUSE_TEST_IMAGE"
          gateway=$(docker inspect kind-control-plane --format '{{.NetworkSettings.Networks.kind.Gateway}}')
          echo "PUMPHOUSE_TEST_HOST_IP=$gateway" >> "$GITHUB_ENV"
      - run: make test JOBS=0 ARGS="-m pods"

  sqlserver:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        version: ["2019", "2022"]
        database: [locking, versioning]
        driver: [microsoft, freetds]
    env:
      MICROSOFT_REGISTRY: ${{ vars.MICROSOFT_REGISTRY }}
      SQLSERVER_VERSION: ${{ matrix.version }}
      PUMPHOUSE_TEST_SQLSERVER_DRIVER: ${{ matrix.driver }}
      PUMPHOUSE_TEST_SQLSERVER_URL: mssql://sa:Pumphouse-test-1@127.0.0.1:1433/${{ matrix.database }}?TrustServerCertificate=yes
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: .ci/install-packages
      - run: docker compose --file tests/stores/sqlserver/compose.yaml up --wait
      - run: make test ARGS="-k sqlserver"
