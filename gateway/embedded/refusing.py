"""The 400 for input that pydantic or PyIceberg rejects."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from gateway.embedded.errors import BadRequest, CatalogError


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Turn any failure into a 400. Only for code that does no I/O, where the input alone can be at fault.

    PyIceberg rejects bad input with whatever comes: KeyError, TypeError, StopIteration and more.
    """
    try:
        yield
    except CatalogError:
        raise
    except ValidationError as error:
        # Pydantic's own text quotes the input, and properties can hold secrets.
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "body"
        raise BadRequest(f"{what}: {place}: {first['msg']}") from None
    except KeyError as error:
        raise BadRequest(f"{what}: {error} is missing") from None
    except Exception as error:
        raise BadRequest(f"{what}: {str(error) or type(error).__name__}") from None
