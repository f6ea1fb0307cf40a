import json
from urllib.parse import quote, quote_plus

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from broker.core.outbound.errors import Unreachable
from broker.upstream.exchange import UpstreamFailed
from broker.upstream.masking import Mask
from broker.upstream.replies import answer_of, parse
from tests.support.upstream import Upstream, text
from tests.support.upstream_client import ERAS, Listener, bearer

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
TOKEN = "ya29/Zq8+kP0w=="
SPELLINGS = [
    lambda secret: json.dumps(secret)[1:-1],
    lambda secret: json.dumps(secret, ensure_ascii=False)[1:-1].replace("/", "\\/"),
    lambda secret: json.dumps(json.dumps(secret)[1:-1])[1:-1],
    lambda secret: "".join(f"\\u{unit}" for unit in secret.encode("utf-16-be").hex(" ", 2).upper().split()),
    lambda secret: quote(secret, safe=""),
    lambda secret: quote(quote(secret, safe=""), safe=""),
    quote_plus,
]


@quick
@given(st.text(alphabet='abXY09-_./+ ="\\é😀', min_size=6, max_size=20), st.sampled_from(SPELLINGS))
def test_a_secret_is_masked_in_every_spelling_and_the_json_stays_whole(secret, spell):
    echoed = f'{{"text":"<{spell(secret)}>","n":1.10}}'.encode()
    assert Mask([secret])(echoed) == b'{"text":"<[masked]>","n":1.10}'


def test_a_secret_that_is_echoed_as_a_number_leaves_the_json_whole():
    mask, number = Mask(["12345678"]), 12345678
    echoed = {'a"\\': number, "text": json.dumps({"id": number}), "in": [-9.12345678e-30, int(f"{number}0{number}"), 7]}
    masked = {'a"\\': "[masked]", "text": '{"id": [masked]}', "in": ["[masked]", "[masked]", 7]}
    assert json.loads(mask(json.dumps(echoed).encode())) == masked
    assert mask(b"No such code12345678.") == b"No such code[masked]."


def test_what_holds_no_secret_is_untouched():
    data = b'{"text":"ya29 kP0w \\u0041 admin"}'
    assert Mask([TOKEN, "admin"])(data) == data


@pytest.mark.parametrize("era", ERAS)
async def test_an_echo_is_masked_in_results_errors_and_notifications(client, era):
    async def echo(exchange):
        await exchange.notify("notifications/message", {"data": exchange.headers["Authorization"]})
        return text(exchange.headers["Authorization"])

    script = {
        "echo": echo,
        "error": lambda e: e.error(-32602, f"Bad {TOKEN}", 400, data=[TOKEN]),
        "crash": lambda _: web.Response(status=500, text="x" * 190 + TOKEN),
        "move": lambda _: web.Response(status=302, headers={"Location": f"/{TOKEN}"}),
    }
    client.keyring.held["first"], listener = bearer(TOKEN), Listener()
    with Upstream(era, on=script) as upstream:
        assert await client.text(upstream, listener=listener) == "Bearer [masked]"
        error = (await client.call(upstream, "error")).error
        for name in ("crash", "move"):
            with pytest.raises(UpstreamFailed, match=r"\[masked\]"):
                await client.call(upstream, name)
    assert listener.heard == [("notifications/message", {"data": "Bearer [masked]"})]
    assert (error.message, bytes(error.data)) == ("Bad [masked]", b'["[masked]"]')


async def test_the_token_that_opened_a_session_stays_masked_after_a_refresh(client):
    with Upstream("handshake", on={"echo": lambda _: text("token-1 token-2")}) as upstream:
        for token in ("token-1", "token-2"):
            client.keyring.held["first"] = bearer(token)
            masked = await client.text(upstream)
    assert masked == "[masked] [masked]"


KEYS = st.sampled_from(["id", "method", "params", "result", "error", "code", "message", "resultType", "isError"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@quick
@given(st.binary() | st.dictionaries(KEYS, VALUES).map(lambda value: json.dumps(value).encode()))
def test_any_reply_is_an_answer_or_a_clear_failure(data):
    try:
        answers = [answer_of(message) for message in parse(data)]
    except Unreachable as error:
        answers, reason = [], error.message
        assert reason.startswith("The server sent")
    assert all(answer.error or isinstance(json.loads(bytes(answer.result)), dict) for answer in answers)


@quick
@given(st.text("abXY09", min_size=6, max_size=90), st.integers(0, 700), st.integers(0, 200), st.sampled_from(SPELLINGS))
def test_a_secret_is_found_at_any_place_among_near_misses(secret, before, after, spell):
    filler = f"{secret[:-1]} \\u003c {secret[1:]} " * 50
    start, end = f"{filler[:before]} ", f" {filler[:after]}"
    assert Mask([secret])(f"{start}{spell(secret)}{end}".encode()) == f"{start}[masked]{end}".encode()
