import pytest

from lifecycle.settings.model import S3Access, Settings
from lifecycle.storage.s3.connection import Connection
from lifecycle.text.redaction import redact_text, secrets_in

SETTINGS = Settings(
    home="home", broker_url="redis://:open%2Fsesame@host/0", upstream={"credential": "client:pw"}
)
QUOTED = "pw, upward, open/sesame, open%2Fsesame, Bearer abcdefghijkl"
CLEAN = "[redacted], upward, [redacted], [redacted], Bearer [redacted]"


def test_each_form_of_a_secret_goes_and_a_short_one_spares_words():
    assert redact_text(QUOTED, secrets_in(SETTINGS), spare_words=True) == CLEAN


def test_an_s3_error_loses_its_keys_even_inside_a_word():
    access = S3Access(access_key_id="id7", secret_access_key="key7", session_token="session7")
    refusal = Connection(access).refusal("list", {"Code": "Xid7", "Message": "AWS4key7 asession7"})
    assert str(refusal) == "Cannot list: X[redacted] (AWS4[redacted] a[redacted])."


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_released_name_of_the_doctors_redaction_still_works():
    from gateway.doctor.secrecy import without_secrets

    assert without_secrets(QUOTED, SETTINGS) == CLEAN
