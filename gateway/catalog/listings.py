"""Takes parked names out of listings. The page token passes unchanged: clients go on past an empty page."""

from dataclasses import replace

from gateway.asgi import Answer
from gateway.catalog.answers import transformed
from gateway.catalog.parked_filter import filtered_page


def without_parked(answer: Answer, field: str) -> Answer:
    if answer.status != 200:
        return answer
    return replace(answer, body=transformed(filtered_page, answer.body, field) or answer.body)
