"""Amounts of memory, as people and Kubernetes write them."""

import re

from pumphouse.errors import InvalidInput

PATTERN = r"([0-9]{1,15}(?:\.[0-9]{1,3})?) ?(?:([kKMGT])(i?))?B?"
_LEAST = 2**20  # A smaller number was surely meant in another unit, such as Celery's kilobytes.


def parse_size(value: int | str, what: str) -> int:
    """The bytes in a number of them, or in a text such as 500MiB, 500Mi or 1.5GB."""
    if not (isinstance(value, int | str) and (match := re.fullmatch(PATTERN, str(value).strip()))):
        raise InvalidInput(f"{what} {value!r:.40} is not a size: write 500MiB, 2Gi, or the bytes.")
    number, prefix, is_binary = match.groups("")
    power = "KMGT".index(prefix.upper()) + 1 if prefix else 0
    if (size := int(float(number) * (1024 if is_binary else 1000) ** power)) < _LEAST:
        raise InvalidInput(f"{what} {value!r} is under 1 MiB: give it a unit, as in 500MiB.")
    return size
