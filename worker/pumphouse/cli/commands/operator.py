"""pumphouse operator"""

import click

from pumphouse.cli.options import option
from pumphouse.errors import ConfigurationError


@click.command()
@option("--namespace -n", "NAME", "Watch only this namespace. Repeatable.", multiple=True)
def operator(namespace: tuple[str, ...]) -> None:
    """Run the Kubernetes operator, which keeps a Deployment for each WorkerGroup."""
    try:
        from pumphouse_operator.main import run
    except ModuleNotFoundError as error:
        raise ConfigurationError(
            f'The operator needs {error.name}: pip install "pumphouse[operator]".'
        ) from None
    run(namespace)
